-- Who holds a blob. blobs/__init__.py has the theory, and blobs/notes.py the note that a record carries.
-- A blob's hash has `touched`, the time in microseconds of its last change; while it is being deleted, `doomed`;
-- and a field for each thing that keeps it:
--   `run <id>`                 until the run is removed
--   `live <id>`                until the run ends: for its secrets, its snapshots and what its attempts write
--   `key <key>`                while that key exists
--   `intake <number> <key>`    while that list has the event
--   `pin <token>`              until a record with that token is stored, or until the time in the field
-- Only runs say when they go. The sweeper finds out about the others; see look_at_blobs.lua.
--#include clock

-- One name, since tick.lua has few to spare.
local blobs = { LINGER_MS = 10000, RECHECK_MS = 24 * 3600 * 1000 }

function blobs.touch(name, look_in_ms)
  redis.call('HSET', keys.blob(name), 'touched', int(now_us))
  redis.call('ZADD', keys.blobs_due, 'LT', now + look_in_ms, name)
end

-- A holder that is a `run` is told apart from the others.
function blobs.add_holder(name, holder, run)
  if redis.call('HSETNX', keys.blob(name), holder, '') == 0 then return end
  blobs.touch(name, run and blobs.RECHECK_MS or blobs.LINGER_MS)
  if run then redis.call('SADD', keys.run_blobs(run), name) end
  -- Others may yet use the upload, so it stays pinned against all but an erasure.
  local upload = redis.call('HGET', keys.blob(name), 'pin upload')
  if upload then
    redis.call('HDEL', keys.blob(name), 'pin upload')
    redis.call('HSET', keys.blob(name), 'pin used', upload)
  end
end

-- Calls `take(name, whether it is a secret's, pin)` for each blob that the record refers to.
function blobs.each(record, take)
  local start = string.find(record, '\2refs ', 1, true)
  local words = start and string.match(record, '^[~%xp.: ]*', start + 6)
  for secret, name, pin in string.gmatch(words or '', '(~?)([pe][%x.]+):?(%x*)') do take(name, secret ~= '', pin) end
end

-- `holder` is a field's name, or nil for the `run`.
function blobs.hold(record, holder, run)
  if not string.find(record, '\2', 1, true) then return end
  blobs.each(record, function(name, is_secret, pin)
    blobs.add_holder(name, holder or (is_secret and 'live ' or 'run ') .. run, run)
    if pin ~= '' then redis.call('HDEL', keys.blob(name), 'pin ' .. pin) end
  end)
end

function blobs.hold_for_run(run, record) blobs.hold(record, nil, run) end
function blobs.hold_until_end(run, record) blobs.hold(record, 'live ' .. run, run) end
function blobs.hold_for_key(key, record) blobs.hold(record, 'key ' .. key) end

-- For a run that has ended or is removed. The sweeper does the rest; see take_released_blobs.lua.
function blobs.release(run)
  if redis.call('EXISTS', keys.run_blobs(run)) == 1 then redis.call('RPUSH', keys.blobs_released, run .. ' 0') end
end

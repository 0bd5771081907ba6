-- Noticing that Redis has gone back in time, as after a restore, and which runs may then repeat a write.
-- Each claim on an unsafe write leaves a mark, and processes remember the latest one that was durable. If Redis
-- lacks such a mark, it has forgotten a write.
--#include sequence

local MARKS_KEPT = 1000
local WITNESSES_MS = 2000

local function leave_mark()
  local mark = next_number()
  redis.call('XADD', keys.marks, 'MAXLEN', '~', MARKS_KEPT, int(mark) .. '-0', 'm', '')
  return mark
end

local function mark_up_to(id)
  local found = redis.call('XREVRANGE', keys.marks, id, '-', 'COUNT', 1)[1]
  return found and tonumber(string.match(found[1], '^%d+'))
end

local function begin_rewind()
  redis.call('HSET', keys.rewind, 'noticed', int(next_number()), 'holds', 1)
end

-- Returns true if this is the first that anyone has seen of the loss.
local function check_mark(mark)
  if not mark then return false end
  local found = mark_up_to(int(mark))
  -- Only the oldest marks are trimmed, and only from a full stream.
  if found == mark or (not found and redis.call('XLEN', keys.marks) >= MARKS_KEPT) then return false end
  if mark <= (tonumber(redis.call('HGET', keys.rewind, 'noticed')) or 0) then return false end
  begin_rewind()
  -- An emptied Redis has nothing that could be repeated.
  if redis.call('EXISTS', keys.runs, keys.deployments) == 0 then redis.call('HDEL', keys.rewind, 'holds') end
  return true
end

-- If the server has changed just now, and since the run began, returns how long witnesses still have to look.
local function witnesses_due(run)
  local changed_us = tonumber(redis.call('HGET', keys.server, 'changed_us')) or 0
  local left_ms = math.floor(changed_us / 1000) + WITNESSES_MS - now
  return left_ms > 0 and left_ms <= WITNESSES_MS
    and tonumber(redis.call('HGET', keys.run(run), 'created_us')) < changed_us and left_ms
end

-- Whether a claim on an unsafe write needs the full checks of claim.lua. It changes nothing.
local function may_be_rewound(run, mark)
  return (mark and mark_up_to(int(mark)) ~= mark) or redis.call('HEXISTS', keys.rewind, 'holds') == 1
    or witnesses_due(run)
end

-- The number of the rewind in which the run may have got further than Redis remembers, if that is unconfirmed.
-- It is so for a run that was there, for one that an event of that time starts, and for their children and retries.
local function rewind_over(run)
  local rewind = redis.call('HMGET', keys.rewind, 'holds', 'noticed')
  if not rewind[1] then return nil end
  local fields = { run }
  repeat
    fields = redis.call('HMGET', keys.run(fields[1] or fields[4]), 'parent', 'since', 'created_us', 'retry_of',
      'origin')
  until fields[5] or not (fields[1] or fields[4])
  -- A receipt's number, or else a run's. An ancestor that has left Redis counts as old.
  local origin = fields[5] or fields[2] or fields[3] or '0'
  local is_old = tonumber(origin) <= tonumber(rewind[2])
  return (is_old or redis.call('SISMEMBER', keys.rewind_receipts, origin) == 1) and rewind[2]
end

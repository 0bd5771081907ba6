#!lua flags=allow-oom
-- Says what becomes of blobs that look_at_blobs.lua found unheld. One that has been touched since is left alone.
-- p: blobs {name, touched}; how: 'archived' (the archive keeps it, so Redis need not know of it), 'doomed' or
--    'deleted'; token (the sweeper's)
-- Returns the names of those that are doomed.
--#include clock

local DOUBT_PAUSE_MS, BURNT_MS = 60000, 7 * 24 * 3600 * 1000
local doomed = {}

local function forget(name)
  redis.call('UNLINK', keys.blob(name))
  redis.call('ZREM', keys.blobs_due, name)
end

for _, blob in ipairs(p.blobs) do
  local name, key = blob[1], keys.blob(blob[1])
  local touched, sweeper, doubted_ms, burnt = unpack(redis.call('HMGET', key, 'touched', 'doomed', 'doubted_ms', 'burnt'))
  if p.how == 'deleted' then
    if sweeper == p.token and burnt then
      redis.call('PEXPIRE', key, BURNT_MS)
      redis.call('ZREM', keys.blobs_due, name)
    elseif sweeper == p.token then
      forget(name)
    end
  elseif touched == blob[2] and p.how == 'doomed' then
    -- An earlier sweeper's deletion may still be on its way, so no writer gets this name for a long time.
    if sweeper and sweeper ~= p.token then redis.call('HSET', key, 'burnt', 1) end
    redis.call('HSET', key, 'doomed', p.token)
    doomed[#doomed + 1] = name
  elseif touched == blob[2] and not sweeper then
    if (tonumber(doubted_ms) or 0) > now then
      redis.call('ZADD', keys.blobs_due, now + DOUBT_PAUSE_MS, name)
    else
      forget(name)
    end
  end
end
return doomed

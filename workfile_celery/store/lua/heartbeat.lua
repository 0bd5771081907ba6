#!lua flags=allow-oom
-- Notes that a beat is running. However many there are, this writes at most once a second.
--#include clock

local KEPT_MS = 7 * 24 * 3600 * 1000

if math.abs(now - (tonumber(redis.call('GET', keys.heartbeat)) or 0)) >= 1000 then
  redis.call('SET', keys.heartbeat, int(now), 'PX', KEPT_MS)
end

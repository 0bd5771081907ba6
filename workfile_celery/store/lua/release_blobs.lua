#!lua flags=allow-oom
-- Has the sweeper look at blobs, which have lost a pin or else an archived run.
-- The archive may not have committed yet, so its word that it needs them is doubted for a while.
-- p: names, pin?
--#include blobs

local DOUBTED_MS = 3600 * 1000

for _, name in ipairs(p.names) do
  if p.pin then
    redis.call('HDEL', keys.blob(name), 'pin ' .. p.pin)
  else
    redis.call('HSET', keys.blob(name), 'doubted_ms', int(now + DOUBTED_MS))
  end
  blobs.touch(name, blobs.LINGER_MS)
end

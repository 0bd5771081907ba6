#!lua flags=allow-oom
-- Takes from their blobs the runs that have been removed, and what those that have ended no longer need.
-- An element of the list is a run, and how far its set has been scanned.
-- p: most
-- Returns 1 if more are left.
--#include blobs

local left = p.most
while left > 0 do
  local element = redis.call('LPOP', keys.blobs_released)
  if not element then return 0 end
  local run, cursor = string.match(element, '^(.*) (%d+)$')
  local is_gone = redis.call('EXISTS', keys.run(run)) == 0
  local page = redis.call('SSCAN', keys.run_blobs(run), cursor, 'COUNT', left)
  for _, name in ipairs(page[2]) do
    local held = redis.call('HDEL', keys.blob(name), 'live ' .. run)
    if is_gone then held = held + redis.call('HDEL', keys.blob(name), 'run ' .. run) end
    if held > 0 then blobs.touch(name, blobs.LINGER_MS) end
  end
  if page[1] ~= '0' then
    redis.call('LPUSH', keys.blobs_released, run .. ' ' .. page[1])
  elseif is_gone then
    redis.call('UNLINK', keys.run_blobs(run))
  end
  left = left - 1 - #page[2]
end
return redis.call('EXISTS', keys.blobs_released)

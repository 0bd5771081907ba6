#!lua flags=allow-oom
-- Stores the fleet's retention. If that is a change, the beat goes over all that waits to be removed.
-- p: retention_ms, by name; a workflow's own is `name|workflow`
--#include clock
--#include due

for _, name in ipairs(redis.call('HKEYS', keys.retention)) do
  if string.find(name, '|', 1, true) and not p.retention_ms[name] then
    redis.call('HDEL', keys.retention, name)
    set_due(now, 'retime', '', '0')
  end
end
for name, ms in pairs(p.retention_ms) do
  if redis.call('HGET', keys.retention, name) ~= int(ms) then
    redis.call('HSET', keys.retention, name, int(ms))
    set_due(now, 'retime', '', '0')
  end
end

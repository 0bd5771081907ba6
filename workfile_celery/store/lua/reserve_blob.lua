#!lua flags=allow-oom
-- Keeps a blob from the sweeper, before a writer makes or reuses it.
-- p: name, pin, pin_ms; run? (which holds it until it ends)
-- Returns the name to use, which is a later generation if this one is doomed.
--#include blobs

local name, generation = p.name, 0
while redis.call('HEXISTS', keys.blob(name), 'doomed') == 1 do
  generation = generation + 1
  name = string.match(p.name, '^%w+') .. '.' .. generation
end
if p.run then blobs.add_holder(name, 'live ' .. p.run, p.run) end
redis.call('HSET', keys.blob(name), 'pin ' .. p.pin, int(now + p.pin_ms))
blobs.touch(name, p.pin_ms)
return name

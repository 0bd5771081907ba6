#!lua
-- Replaces or removes one field of a hash, unless somebody has changed it since it was read.
-- p: key, field, expected? (the SHA-1 of the value read), value?
-- Returns 1 if the field now holds the value, and 0 if the caller must read it again.
local stored = redis.call('HGET', p.key, data(p.field))
local value = p.value and data(p.value) or false
if stored == value then return 1 end
if (stored and redis.sha1hex(stored) or nil) ~= p.expected then return 0 end
if value then redis.call('HSET', p.key, data(p.field), value) else redis.call('HDEL', p.key, data(p.field)) end
return 1

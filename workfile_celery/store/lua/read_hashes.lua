#!lua flags=no-writes
-- p: keys
-- Returns the fields and values of each hash, as of one moment.
local rows = {}
for position, key in ipairs(p.keys) do rows[position] = redis.call('HGETALL', key) end
return rows

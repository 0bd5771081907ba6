#!lua flags=no-writes
-- Reads some fields of each hash that exists and is not a later release's. It stops early if they are large.
-- p: keys, fields
-- Returns {how many of the keys it has looked at, a list of {key, values}}.
local MOST_BYTES = 1024 * 1024

local rows, bytes = {}, 0
for position, key in ipairs(p.keys) do
  if (tonumber(redis.call('HGET', key, 'format')) or math.huge) <= FORMAT then
    local values = redis.call('HMGET', key, unpack(p.fields))
    rows[#rows + 1] = { key, values }
    for _, value in ipairs(values) do bytes = bytes + #(value or '') end
    if bytes >= MOST_BYTES then return { position, rows } end
  end
end
return { #p.keys, rows }

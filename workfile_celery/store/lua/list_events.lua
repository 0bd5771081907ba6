#!lua flags=no-writes
-- p: fingerprint, after, count
-- Returns {number, format, data, sealed} for the next broadcast events under the fingerprint.
--#include waits
local rows = {}
for position, number in ipairs(indexed_after(keys.event_index, p.fingerprint, p.after + 1, p.count)) do
  rows[position] = { number, unpack(redis.call('HMGET', keys.event(int(number)), 'format', 'data', 'sealed')) }
end
return rows

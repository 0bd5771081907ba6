#!lua flags=no-writes
-- p: fingerprint, after, count
-- Returns {number, format, data, sealed} for some of the next broadcast events under the fingerprint.
--#include waits
local MOST_BYTES = 1024 * 1024

local rows, bytes = {}, 0
for position, number in ipairs(indexed_after(keys.event_index, p.fingerprint, p.after + 1, p.count)) do
  rows[position] = { number, unpack(redis.call('HMGET', keys.event(int(number)), 'format', 'data', 'sealed')) }
  bytes = bytes + #rows[position][3] + #rows[position][4]
  if bytes >= MOST_BYTES then break end
end
return rows

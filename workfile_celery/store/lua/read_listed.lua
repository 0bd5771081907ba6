#!lua flags=no-writes
-- Reads some events of an intake or a group. It goes from the tail, since events leave at the head: none can
-- then slip behind the reader.
-- p: list, width (how many elements an event takes), before? (the index at which the last call stopped)
-- Returns {the index of the last event that it read, a list of {number, data, sealed}}.
local MOST, MOST_BYTES = 200, 1024 * 1024

local rows, bytes, before = {}, 0, math.min(p.before or math.huge, redis.call('LLEN', p.list))
while before > 0 and #rows < MOST and bytes < MOST_BYTES do
  local event = redis.call('LRANGE', p.list, before - p.width, before - 1)
  rows[#rows + 1] = { event[1], event[p.width - 1], event[p.width] }
  before, bytes = before - p.width, bytes + #event[p.width - 1] + #event[p.width]
end
return { before, rows }

#!lua flags=no-writes
-- Reads encrypted values with the start of their records, which has the seal. It stops early if they are large.
-- p: keys and field (hashes with their record in `field`, and its values in `sealed`); or
--    list, width and before? (a list whose events take `width` elements, the last two a record and its values)
-- Returns {where to go on, a list of {key or index, the record's start, sealed}}.
local MOST, MOST_BYTES, START_BYTES = 200, 1024 * 1024, 24

local rows, bytes = {}, 0
local function take(place, record, values)
  bytes = bytes + #(record or '') + #(values or '')
  if record and values and values ~= '' then rows[#rows + 1] = { place, string.sub(record, 1, START_BYTES), values } end
end

if p.keys then
  for position, key in ipairs(p.keys) do
    if redis.call('HSTRLEN', key, 'sealed') > 0 then take(key, unpack(redis.call('HMGET', key, p.field, 'sealed'))) end
    if bytes >= MOST_BYTES then return { position, rows } end
  end
  return { #p.keys, rows }
end

-- From the tail, since events leave at the head: none can then slip behind the reader.
local before = math.min(p.before or math.huge, redis.call('LLEN', p.list))
for _ = 1, MOST do
  if before == 0 or bytes >= MOST_BYTES then break end
  take(before - 1, unpack(redis.call('LRANGE', p.list, before - 2, before - 1)))
  before = before - p.width
end
return { before, rows }

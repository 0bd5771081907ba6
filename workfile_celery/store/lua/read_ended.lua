#!lua flags=no-writes
-- Reads ended runs for the archive, and stops early once it has read much.
-- p: runs
-- Returns {how many it has looked at, the bytes read, {id, stamp, hash, head, first records} for each that has ended}.
--#include journal
--#include stamps
--#include versioning

local MOST_RECORDS = 1500

local rows, bytes, count = {}, 0, 0
for position, run in ipairs(p.runs) do
  local state = redis.call('HMGET', keys.run(run), 'format', 'ended_ms')
  if state[2] and not is_newer(state[1]) then
    local fields, records = redis.call('HGETALL', keys.run(run)), records_after(run, 0)
    rows[#rows + 1] = { run, stamp_of(run, fields), fields, redis.call('XLEN', keys.journal(run)), records }
    for _, record in ipairs(records) do bytes = bytes + #record[2][2] + #(record[2][6] or '') end
    count = count + #records + 2
    if bytes >= TAIL_BYTES or count >= MOST_RECORDS then return { position, bytes, rows } end
  end
end
return { #p.runs, bytes, rows }

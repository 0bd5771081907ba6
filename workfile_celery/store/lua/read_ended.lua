#!lua flags=no-writes
-- Reads ended runs for the archive, and stops early once it has read much.
-- p: runs
-- Returns {how many it has looked at, the bytes read, {id, stamp, hash, head, first records} for each that has ended}.
--#include journal
--#include stamps
--#include versioning

local MOST_RECORDS = 800

-- Which links were followed goes with the run's own fields, so that their pages still tell the answer.
local function add_links(run, fields)
  local work = redis.call('HGETALL', keys.work(run))
  for at = 1, #work, 2 do
    if string.find(work[at], '^link') then fields[#fields + 1], fields[#fields + 2] = work[at], work[at + 1] end
  end
  return #work / 8
end

local rows, bytes, count = {}, 0, 0
for position, run in ipairs(p.runs) do
  local fields = redis.call('HGETALL', keys.run(run))
  local named = by_name(fields)
  if named.ended_ms and not is_newer(named.format) then
    local records = records_after(run, 0)
    local stamp, head = stamp_of(run, fields)
    count = count + add_links(run, fields)
    rows[#rows + 1] = { run, stamp, fields, head, records }
    for _, record in ipairs(records) do bytes = bytes + #record[2][2] + #(record[2][6] or '') end
    count = count + #records + 2
    if bytes >= TAIL_BYTES or count >= MOST_RECORDS then return { position, bytes, rows } end
  end
end
return { #p.runs, bytes, rows }

#!lua flags=no-writes
-- p: runs
-- Returns {how many of the runs it has read, {id, parent, gates, first record} for each that is not in the index}.
-- It stops early if their first records are large, and leaves out the runs of a later release.
--#include labels
--#include versioning
local MOST_BYTES = 1024 * 1024

local rows, bytes = {}, 0
for position, run in ipairs(p.runs) do
  local fields = redis.call('HMGET', keys.run(run), 'format', 'created_us', 'parent', 'gates')
  if fields[1] and not is_newer(fields[1]) and not finding.has(run, fields[2]) then
    local first = redis.call('XRANGE', keys.journal(run), '0-1', '0-1')[1]
    rows[#rows + 1] = { run, fields[3], fields[4], first }
    bytes = bytes + (first and #first[2][2] or 0)
    if bytes >= MOST_BYTES then return { position, rows } end
  end
end
return { #p.runs, rows }

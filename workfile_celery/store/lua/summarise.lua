#!lua flags=no-writes
-- p: runs
-- Returns {how many of the runs it has read, {id, hash, last commit if it has ended} for each that exists}.
-- It stops early if their last commits are large.
local MOST_BYTES = 1024 * 1024

local rows, bytes = {}, 0
for position, run in ipairs(p.runs) do
  local fields = redis.call('HMGET', keys.run(run), 'format', 'ended_ms', 'commit')
  if fields[1] then
    local last = fields[2] and redis.call('XRANGE', keys.journal(run), '0-' .. fields[3], '0-' .. fields[3])[1]
    rows[#rows + 1] = { run, redis.call('HGETALL', keys.run(run)), last or nil }
    bytes = bytes + (last and #last[2][2] or 0)
    if bytes >= MOST_BYTES then return { position, rows } end
  end
end
return { #p.runs, rows }

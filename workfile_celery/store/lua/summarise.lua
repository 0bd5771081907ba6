#!lua flags=no-writes
-- p: runs
-- Returns {id, the run's hash, its last commit if it has ended} for each run that exists.
local rows = {}
for _, run in ipairs(p.runs) do
  local fields = redis.call('HMGET', keys.run(run), 'format', 'ended_ms', 'commit')
  if fields[1] then
    local last = fields[2] and redis.call('XRANGE', keys.journal(run), '0-' .. fields[3], '0-' .. fields[3])[1]
    rows[#rows + 1] = { run, redis.call('HGETALL', keys.run(run)), last or nil }
  end
end
return rows

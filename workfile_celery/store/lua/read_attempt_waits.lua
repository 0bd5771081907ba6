#!lua flags=no-writes
-- Says which of a run's attempts wait in a connection's line, or for a task.
-- p: run, attempts
-- Returns a list of {attempt, 'task', watch} and {attempt, 'line', connection, how many are ahead,
-- how many slots are taken, concurrency, rate, per_ms}.
local found = {}
for _, attempt in ipairs(p.attempts) do
  local connection, watch = unpack(redis.call('HMGET', keys.work(p.run), 'limit|' .. attempt, 'task|' .. attempt))
  local ahead = connection and redis.call('ZRANK', keys.limit_line(connection), p.run .. '|' .. attempt)
  if watch then
    found[#found + 1] = { attempt, 'task', watch }
  elseif ahead then
    local taken = redis.call('SCARD', keys.limit_called(connection))
      + redis.call('SCARD', keys.limit_running(connection))
    found[#found + 1] = { attempt, 'line', connection, ahead, taken,
      unpack(redis.call('HMGET', keys.limits(connection), 'concurrency', 'rate', 'per_ms')) }
  end
end
return found

-- A connection's `concurrency` and `rate_limit`.
-- An attempt waits in the connection's line, is called when there is room, and runs once it is claimed.
-- Room is kept for a called attempt, but the rate counts it from its claim, so a slow queue makes no burst.
-- While it is at any of these stages, `limit|<attempt>` in its run's `work` hash names the connection.
--#include allowance
--#include deciders
--#include fair_lines
--#include open_attempts

local CALLS_AT_ONCE = 200

-- How many more attempts may be called, and when the rate will next allow another.
local function connection_room(connection)
  local fields = redis.call('HMGET', keys.limits(connection), 'concurrency', 'rate', 'per_ms')
  local concurrency, rate, per_ms = tonumber(fields[1]), tonumber(fields[2]), tonumber(fields[3])
  local called = redis.call('SCARD', keys.limit_called(connection))
  local room = concurrency and concurrency - called - redis.call('SCARD', keys.limit_running(connection))
  if not rate then return room or math.huge end
  local window = keys.limit_window(connection)
  -- A whole window can pass at once, so it is forgotten a piece at a time.
  local past = redis.call('ZCOUNT', window, '-inf', now - per_ms)
  if past > 0 then past = past - redis.call('ZREMRANGEBYRANK', window, 0, math.min(past, CALLS_AT_ONCE) - 1) end
  local by_rate = rate - called - (redis.call('ZCARD', window) - past)
  if room and room < by_rate then return room end
  local oldest_ms = tonumber(redis.call('ZRANGE', window, past, past, 'WITHSCORES')[2])
  return by_rate, oldest_ms and oldest_ms + per_ms
end

-- Calls those at the head of the line, and returns how many. `present` is at a worker, and needs no message.
local function call_waiting(connection, present)
  local line = keys.limit_line(connection)
  local room, opens_ms = connection_room(connection)
  local most = allowed(CALLS_AT_ONCE)
  local called = math.min(room, most) > 0 and redis.call('ZPOPMIN', line, math.min(room, most)) or {}
  spend(#called / 2)
  for position = 1, #called, 2 do
    local ticket = called[position]
    local run, attempt = string.match(ticket, '^([^|]*)|(.*)$')
    local open = open_attempt(run, attempt)
    if open then
      redis.call('SADD', keys.limit_called(connection), ticket)
      if ticket ~= present then line_up(open.queue, run, attempt, open.message) end
    else
      opens_ms = now
    end
  end
  if redis.call('EXISTS', line) == 0 then
    clear_due('connection', connection)
    if redis.call('EXISTS', keys.limit_called(connection), keys.limit_running(connection)) == 0 then
      redis.call('DEL', keys.limits(connection))
    end
  elseif room > most or opens_ms then
    set_due(room > most and now or opens_ms, 'connection', connection)
  end
  return #called / 2
end

local function free_slot(connection, ticket)
  redis.call('ZREM', keys.limit_line(connection), ticket)
  redis.call('SREM', keys.limit_called(connection), ticket)
  redis.call('SREM', keys.limit_running(connection), ticket)
  clear_due('slot', connection, ticket)
  return call_waiting(connection)
end

local function leave_connection(run, attempt)
  local connection = redis.call('HGET', keys.work(run), 'limit|' .. attempt)
  if not connection then return end
  redis.call('HDEL', keys.work(run), 'limit|' .. attempt)
  free_slot(connection, run .. '|' .. attempt)
end

-- A closed attempt may still be running, so its slot lasts until its result or the end of its lease.
local function leave_connection_with_lease(run, attempt)
  local connection, ticket = redis.call('HGET', keys.work(run), 'limit|' .. attempt), run .. '|' .. attempt
  if not connection or redis.call('ZSCORE', keys.due, due_member('slot', connection, ticket)) then return end
  local expires_ms = tonumber(redis.call('ZSCORE', keys.leases, ticket)) or 0
  if expires_ms > now then set_due(expires_ms, 'slot', connection, ticket) else leave_connection(run, attempt) end
end

-- Whether an open attempt may be claimed now. `limit` is {connection, concurrency?, rate?, per_ms?}.
local function enter_connection(run, attempt, open, limit)
  local connection, ticket = limit.connection, run .. '|' .. attempt
  local line, called = keys.limit_line(connection), keys.limit_called(connection)
  redis.call('HSET', keys.limits(connection), 'concurrency', limit.concurrency or '', 'rate', limit.rate or '',
    'per_ms', limit.per_ms or '')
  if redis.call('SISMEMBER', called, ticket) == 0 then
    local last = tonumber(redis.call('ZRANGE', line, -1, -1, 'WITHSCORES')[2]) or 0
    redis.call('ZADD', line, 'NX', last + 1, ticket)
    redis.call('HSET', keys.work(run), 'limit|' .. attempt, connection)
    stop_sending(open.queue, run, attempt)
    call_waiting(connection, ticket)
  end
  if redis.call('SMOVE', called, keys.limit_running(connection), ticket) == 0 then return false end
  if limit.rate then
    redis.call('ZADD', keys.limit_window(connection), now, ticket)
    redis.call('PEXPIRE', keys.limit_window(connection), int(limit.per_ms))
    -- While the window was empty, there was no time at which to look at the line again.
    call_waiting(connection)
  end
  return true
end

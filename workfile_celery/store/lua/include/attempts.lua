-- An attempt's life: dispatched, sent again, withdrawn or closed, and its result stored.
--#include claims
--#include connection_limits
--#include deciders
--#include fair_lines
--#include open_attempts
--#include watches

local function dispatch(run, attempt, queue, timeout_ms, message)
  message = '{"due":' .. int(now) .. ',' .. string.sub(message, 2)
  redis.call('HSET', keys.work(run), attempt, 'open|' .. timeout_ms .. '|' .. queue .. '|' .. message)
  line_up(queue, run, attempt, message)
end

local function withdraw(run, attempt, open)
  redis.call('HDEL', keys.work(run), attempt)
  stop_sending(open.queue, run, attempt)
  leave_connection(run, attempt)
end

local function close_attempt(run, attempt)
  local open, field = open_attempt(run, attempt)
  if open then return withdraw(run, attempt, open) end
  local nonce = string.match(field, '^claimed|(.*)')
  if nonce then redis.call('HSET', keys.work(run), attempt, 'stale|' .. nonce) end
  leave_connection_with_lease(run, attempt)
  end_lease(run, attempt)
end

-- Returns the record's number, or nil if this result is already stored or its run is gone.
local function store_result(run, result)
  local field, limited, watched = unpack(redis.call('HMGET', keys.work(run), result.attempt,
    'limit|' .. result.attempt, 'task|' .. result.attempt))
  if field ~= 'claimed|' .. result.nonce and field ~= 'stale|' .. result.nonce then return nil end
  redis.call('HDEL', keys.work(run), result.attempt)
  end_lease(run, result.attempt)
  if limited then leave_connection(run, result.attempt) end
  if watched then end_watch(run, result.attempt) end
  return append_input(run, data(result.input), sealed(result.input))
end

-- Sends a message again. A ticket's attempt is empty when the message asks for a decider.
local function resend(run, attempt, not_before_ms)
  if attempt ~= '' then
    local open = open_attempt(run, attempt)
    if not open then return ask_for_check(run, attempt, not_before_ms) end
    -- A message that was lost has had its turn, and one that was declined waits for another.
    if not not_before_ms then return line_up(open.queue, run, attempt, open.message) end
    publish(open.queue, run .. '|' .. attempt, open.message, not_before_ms)
  elseif not ENDED[redis.call('HGET', keys.run(run), 'status') or 'cancelled'] then
    if not not_before_ms then return line_up(CONTROL_QUEUE, run, '') end
    publish_decide(run, not_before_ms)
  end
end

-- Doubles with each resend of the run's messages since its last commit.
local function backoff_ms(run, first_ms, longest_ms)
  return math.min(first_ms * 2 ^ math.min(redis.call('HINCRBY', keys.run(run), 'resends', 1) - 1, 20), longest_ms)
end

-- Watching for the result of an existing Celery task. The attempt stays claimed, without a
-- lease, and `task|<attempt>` in its run's `work` hash is a watches.Watch with the message that asks for a check.
-- The next check is always either in `due` or in the polls queue's `sent` set.
--#include deciders

local function read_watch(run, attempt)
  local text = redis.call('HGET', keys.work(run), 'task|' .. attempt)
  return text and cjson.decode(text)
end

local function keep_watch(run, attempt, watch, check_ms)
  redis.call('HSET', keys.work(run), 'task|' .. attempt, cjson.encode(watch))
  redis.call('ZREM', keys.sent(POLLS_QUEUE), run .. '|' .. attempt)
  set_due(check_ms, 'task', run, attempt)
end

local function end_watch(run, attempt)
  redis.call('HDEL', keys.work(run), 'task|' .. attempt)
  redis.call('ZREM', keys.sent(POLLS_QUEUE), run .. '|' .. attempt)
  clear_due('task', run, attempt)
end

local function ask_for_check(run, attempt, not_before_ms)
  local watch = read_watch(run, attempt)
  if watch then publish(POLLS_QUEUE, run .. '|' .. attempt, watch.message, not_before_ms) end
end

-- The step has moved on. One more check revokes the task.
local function abandon_watch(run, attempt)
  local watch = read_watch(run, attempt)
  if watch then
    watch.abandoned = true
    keep_watch(run, attempt, watch, now)
  end
end

-- Pushing Celery messages. Each stays in its queue's `sent` set until a worker takes it up.
--#include clock

-- The time leads the envelope so that the beat can tell how old a queue's oldest message is.
local function publish(queue, ticket, message, not_before_ms)
  redis.call('LPUSH', keys.queue(queue), '{"sent":' .. int(now) .. ',' .. string.sub(message, 2))
  redis.call('ZADD', keys.sent(queue), not_before_ms or now, ticket)
  redis.call('SADD', keys.queues, queue)
end

-- `due_ms` is when a run that has waited in line joined it.
local function publish_decide(run, not_before_ms, due_ms)
  local message = string.gsub(DECIDE_MESSAGE, '@(%u+)@', { RUN = run, NOW = int(now_us) })
  if due_ms then message = '{"due":' .. int(due_ms) .. ',' .. string.sub(message, 2) end
  publish(CONTROL_QUEUE, run .. '|', message, not_before_ms)
end

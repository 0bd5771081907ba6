#!lua flags=allow-oom
-- Sends again the messages that left their queue and reached no worker.
-- A queue is first in, first out, so a message older than its oldest cannot just be waiting in it.
-- p: grace_ms, budget
-- Returns how many were sent.
--#include attempts

local LONGEST_BACKOFF = 16

local count, queues = 0, redis.call('SMEMBERS', keys.queues)
table.sort(queues)
for _, queue in ipairs(queues) do
  local before = now - p.grace_ms
  local oldest = redis.call('LINDEX', keys.queue(queue), -1)
  if oldest then before = math.min(before, (tonumber(string.match(oldest, '^{"sent":(%d+)')) or 0) - 1) end
  local lost = redis.call('ZRANGEBYSCORE', keys.sent(queue), '-inf', before, 'LIMIT', 0, p.budget - count)
  for _, ticket in ipairs(lost) do
    local run, attempt = string.match(ticket, '^([^|]*)|(.*)$')
    redis.call('ZREM', keys.sent(queue), ticket)
    if redis.call('EXISTS', keys.run(run)) == 1 then
      resend(run, attempt, now + backoff_ms(run, p.grace_ms, LONGEST_BACKOFF * p.grace_ms) - p.grace_ms)
      count = count + 1
    end
  end
end
return count

#!lua flags=allow-oom
-- Leaves work that this process cannot do for one that can, and notes why on the run. Nothing is spent.
-- p: run, attempt ('' for deciding), token? (the lock), nonce? (the claim), note, longest_ms
--#include attempts

local FIRST_PAUSE_MS = 50

if ENDED[redis.call('HGET', keys.run(p.run), 'status') or 'cancelled'] then return 'gone' end
if p.attempt == '' then
  if redis.call('HGET', keys.run(p.run), 'decider') == p.token then unlock(p.run) end
  redis.call('ZREM', keys.sent(CONTROL_QUEUE), p.run .. '|')
else
  local open, field = open_attempt(p.run, p.attempt)
  if p.nonce and field == 'claimed|' .. p.nonce then
    -- Found out only after the claim. The engine reissues a withdrawn attempt without counting it.
    redis.call('HDEL', keys.work(p.run), p.attempt)
    end_lease(p.run, p.attempt)
    leave_connection(p.run, p.attempt)
    deliver(p.run, attempt_input('attempt_withdrawn', p.attempt))
    redis.call('HSET', keys.run(p.run), 'note', p.note)
    return 'declined'
  end
  if not open then return 'gone' end
  -- Room kept for an attempt that no worker can run would stop its whole connection.
  leave_connection(p.run, p.attempt)
  stop_sending(open.queue, p.run, p.attempt)
  fill_list(open.queue)
end
redis.call('HSET', keys.run(p.run), 'note', p.note)
set_due(now + backoff_ms(p.run, FIRST_PAUSE_MS, p.longest_ms), 'resend', p.run, p.attempt)
return 'declined'

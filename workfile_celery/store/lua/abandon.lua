#!lua flags=allow-oom
-- Makes an attempt ambiguous on an operator's word, and tells its process to let go of it.
-- The claim stays, as at a timeout, so a late result still counts and `reconcile` waits for silence.
-- p: run, attempt, input (an `attempt_unknown`), process, claimed_ms
-- Returns 'abandoned', or 'gone' if its worker has stored a result.
--#include deciders
--#include watches

local TOLD_FOR_MS = 3600000

local work, ticket = keys.work(p.run), p.run .. '|' .. p.attempt
if redis.call('HEXISTS', work, p.attempt) == 0 then
  return redis.call('HEXISTS', work, 'abandoned|' .. p.attempt) == 1 and 'abandoned' or 'gone'
end
if redis.call('HSETNX', work, 'abandoned|' .. p.attempt, 1) == 1 then deliver(p.run, data(p.input)) end

local watch = read_watch(p.run, p.attempt)
if watch then
  -- An existing task has no slot here. Its next check finds it overdue and revokes it, after any send.
  watch.timeout_at_ms = now
  keep_watch(p.run, p.attempt, watch, tonumber(redis.call('ZSCORE', keys.leases, ticket)) or now)
else
  redis.call('HSETNX', keys.abandoned(p.process), ticket, int(p.claimed_ms) .. ' ' .. int(now))
  redis.call('PEXPIRE', keys.abandoned(p.process), TOLD_FOR_MS)
end
return 'abandoned'

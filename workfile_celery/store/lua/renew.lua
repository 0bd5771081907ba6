#!lua flags=allow-oom
-- Extends leases, and takes the progress that their attempts have made since the last time.
-- p: claims, a list of {run, attempt, nonce, progress?}; lease_ms
-- Returns, for each claim, 'renewed' or 'stale'.
--#include progress
local verdicts = {}
for position, claim in ipairs(p.claims) do
  verdicts[position] = 'stale'
  if redis.call('HGET', keys.work(claim.run), claim.attempt) == 'claimed|' .. claim.nonce then
    -- XX: the sender of a task gives its lease up, and a renewal may be on its way.
    redis.call('ZADD', keys.leases, 'XX', now + p.lease_ms, claim.run .. '|' .. claim.attempt)
    keep_progress(claim)
    verdicts[position] = 'renewed'
  end
end
return verdicts

#!lua flags=allow-oom
-- Extends leases.
-- p: claims, a list of {run, attempt, nonce}; lease_ms
-- Returns, for each claim, 'renewed' or 'stale'.
--#include clock
local verdicts = {}
for position, claim in ipairs(p.claims) do
  verdicts[position] = 'stale'
  if redis.call('HGET', keys.work(claim.run), claim.attempt) == 'claimed|' .. claim.nonce then
    redis.call('ZADD', keys.leases, now + p.lease_ms, claim.run .. '|' .. claim.attempt)
    verdicts[position] = 'renewed'
  end
end
return verdicts

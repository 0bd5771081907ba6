#!lua flags=allow-oom
-- Indexes events that were addressed to a run before the plan that it moves to made their shape known.
-- p: run; events, a list of {number, beside, fingerprints}. An event gets the fingerprints if it has `beside`,
--    which tells an event for any wait from one that is pinned to a step.
--#include waits
for _, event in ipairs(p.events) do
  if redis.call('ZSCORE', keys.inbox_index(p.run), index_member(event.beside, event.number)) then
    for _, fingerprint in ipairs(event.fingerprints) do
      redis.call('ZADD', keys.inbox_index(p.run), 0, index_member(fingerprint, event.number))
    end
  end
end
return 'indexed'

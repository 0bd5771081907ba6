#!lua flags=allow-oom
-- The commonest call of commit.lua, at half its cost: stores a result and a commit whose one effect is the run's
-- next attempt, and claims that for the slot. It changes nothing if anything is unusual, and the caller then sends
-- commit.lua, which also recognises a copy of this call that has gone through.
-- p: run, seen (the record before the result), attempt, nonce, input, record (the commit), next (the attempt), kind,
--    claim (its record), id, next_nonce and lease_ms (the slot's); timeout_ms?; unsafe? and mark?;
--    gives_way_to? (queues)
-- Returns {'claimed', the time, mark or 0} or {'unusual'}.
--#include claims
--#include rewinds

local run, work = p.run, keys.work(p.run)
local fields = redis.call('HMGET', keys.run(run), 'status', 'decider', 'crashes', 'resends', 'note')
local held = redis.call('HMGET', work, p.attempt, 'limit|' .. p.attempt, 'task|' .. p.attempt)
local last = redis.call('XREVRANGE', keys.journal(run), '+', '-', 'COUNT', '1')[1]
if fields[1] ~= 'running' or fields[2] or fields[3] or fields[4] or fields[5]
  or held[1] ~= 'claimed|' .. p.nonce or held[2] or held[3]
  or last[1] ~= '0-' .. int(p.seen[1]) or tonumber(last[2][4]) ~= p.seen[2]
  or (p.unsafe and may_be_rewound(run, p.mark)) then
  return { 'unusual' }
end
for _, queue in ipairs(p.gives_way_to or {}) do
  if redis.call('EXISTS', keys.queue(queue)) == 1 then return { 'unusual' } end
end

redis.call('HDEL', work, p.attempt)
end_lease(run, p.attempt)
append_input(run, data(p.input), sealed(p.input))
keep_sealed(run, data(p.record), sealed(p.record))
redis.call('HSET', keys.run(run), 'commit', append(run, 'c', data(p.record), 't', now))
note_hand_off({ id = p.id, nonce = p.next_nonce, lease_ms = p.lease_ms }, run, p.next, p.kind, p.timeout_ms, p.claim)
return { 'claimed', now, p.unsafe and leave_mark() or 0 }

#!lua flags=allow-oom
-- Records, under the claim and before the send, that a task may be sent. If the sender is then lost, the
-- attempt is ambiguous, but the task's result is still found.
-- p: run, attempt, nonce, task_id, message, lease_ms, left_ms? (of the attempt's timeout)
-- Returns 'watching' or 'stale'.
--#include attempts

if redis.call('HGET', keys.work(p.run), p.attempt) ~= 'claimed|' .. p.nonce then return 'stale' end
if not read_watch(p.run, p.attempt) then
  keep_watch(p.run, p.attempt, { nonce = p.nonce, task_id = p.task_id, message = p.message, sent_ms = now,
    seen_ms = now, timeout_at_ms = p.left_ms and now + p.left_ms }, now + p.lease_ms)
end
return 'watching'

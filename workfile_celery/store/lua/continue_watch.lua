#!lua flags=allow-oom
-- Sets the time of a task's next check, or ends the watch.
-- p: run, attempt; pause_ms? (without it the watch ends); sent? (the sender needs its lease no longer);
--    seen_ms? (when the result backend answered); trouble? (why it did not); doubt? (an `attempt_unknown`)
--#include attempts

local watch = read_watch(p.run, p.attempt)
if not watch or not p.pause_ms then return end_watch(p.run, p.attempt) end
if p.sent then redis.call('ZREM', keys.leases, p.run .. '|' .. p.attempt) end
watch.seen_ms, watch.trouble = p.seen_ms or watch.seen_ms, p.trouble
if p.doubt and not watch.doubted then
  -- The claim stays, so that a late result still lifts a hold. The slot cannot wait for what may never come.
  watch.doubted = true
  clear_due('timeout', p.run, p.attempt)
  leave_connection(p.run, p.attempt)
  deliver(p.run, data(p.doubt))
end
keep_watch(p.run, p.attempt, watch, now + p.pause_ms)

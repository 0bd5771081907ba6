#!lua flags=allow-oom
-- Reads the watch on an attempt's task and, with `after`, the run's journal.
-- p: run, attempt, after?, seen?
-- Returns {now, the watch or nil, tail?}.
--#include journal

local watch = redis.call('HGET', keys.work(p.run), 'task|' .. p.attempt)
return { now, watch, watch and p.after and read_tail(p.run, p.after, true) or nil }

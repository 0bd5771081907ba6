#!lua flags=no-writes
-- p: run, after, use_snapshot, seen?
-- Returns the run's tail, or nil if there is no such run.
--#include journal
if redis.call('EXISTS', keys.run(p.run)) == 0 then return nil end
return read_tail(p.run, p.after, p.use_snapshot)

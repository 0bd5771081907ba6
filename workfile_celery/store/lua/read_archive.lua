#!lua flags=no-writes
-- Returns {now, how many ended runs are in Redis alone, {address, moved, done_ms, tried_ms, problem}}.
--#include journal

local waiting = -redis.call('HLEN', keys.archive_lingering)
for status in pairs(ENDED) do waiting = waiting + redis.call('ZCARD', keys.runs_with_status(status)) end
return { now, waiting, redis.call('HMGET', keys.archive, 'address', 'moved', 'done_ms', 'tried_ms', 'problem') }

#!lua flags=allow-oom
-- Takes the oldest ended runs that are still to be traced. An empty first item keeps the list in being, and
-- runs are added only while it exists, so nothing gathers once no beat asks.
-- p: count
local KEPT_MS, MOST_RUNS = 600000, 100000

redis.call('LPOP', keys.ended_to_trace)
redis.call('LTRIM', keys.ended_to_trace, -MOST_RUNS, -1)
local runs = redis.call('LPOP', keys.ended_to_trace, p.count) or {}
redis.call('LPUSH', keys.ended_to_trace, '')
redis.call('PEXPIRE', keys.ended_to_trace, KEPT_MS)
return runs

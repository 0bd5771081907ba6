#!lua flags=allow-oom
-- Notes that a mover has finished a pass, or why it could not.
-- p: problem?
--#include clock

redis.call('HSET', keys.archive, 'tried_ms', int(now))
if p.problem then return redis.call('HSET', keys.archive, 'problem', p.problem) end
redis.call('HSET', keys.archive, 'done_ms', int(now))
redis.call('HDEL', keys.archive, 'problem')

#!lua flags=allow-oom
-- Notes that a mover has finished a pass, or why it could not.
-- p: address, or problem
--#include clock

redis.call('HSET', keys.archive, 'tried_ms', int(now))
if p.problem then return redis.call('HSET', keys.archive, 'problem', p.problem) end
redis.call('HSET', keys.archive, 'done_ms', int(now))
-- The database may have been moved.
if redis.call('HEXISTS', keys.archive, 'id') == 1 then redis.call('HSET', keys.archive, 'address', p.address) end
redis.call('HDEL', keys.archive, 'problem')

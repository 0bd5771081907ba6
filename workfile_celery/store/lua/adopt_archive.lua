#!lua flags=allow-oom
-- Makes this the fleet's archive, unless it has one. From then on, only a mover removes ended runs.
-- p: id, address
-- Returns the id of the fleet's archive.
if redis.call('HSETNX', keys.archive, 'id', p.id) == 1 then redis.call('HSET', keys.archive, 'address', p.address) end
return redis.call('HGET', keys.archive, 'id')

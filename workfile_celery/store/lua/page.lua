#!lua flags=no-writes
-- p: index, newest, skip, count
-- Returns members and scores of a sorted set, highest first, as Redis spells them.
return redis.call('ZREVRANGEBYSCORE', p.index, p.newest, '-inf', 'WITHSCORES', 'LIMIT', p.skip, p.count)

#!lua flags=allow-oom
-- Stores, after the time, what a process says of its long work. Without a report it takes the last one back.
-- p: reporter, report?, kept_ms
--#include clock

if not p.report then return redis.call('HDEL', keys.lasting, p.reporter) end
redis.call('HSET', keys.lasting, p.reporter, int(now) .. ' ' .. data(p.report))
redis.call('PEXPIRE', keys.lasting, p.kept_ms)
-- A process that dies takes nothing back.
local some = redis.call('HRANDFIELD', keys.lasting, 2, 'WITHVALUES')
for at = 1, #some, 2 do
  if now - string.match(some[at + 1], '^%d+') > p.kept_ms then redis.call('HDEL', keys.lasting, some[at]) end
end
return 1

#!lua
-- Adds one piece to the items of a poll that has yet to be accepted; see include/arrivals.lua.
-- Refused when Redis is full.
-- p: workflow_id, token, number (its place, from 1), instructions (none starts a run or joins a group), ttl_ms
-- Returns 'staged', or 'full' if the backlog is.
--#include intake

if backlog_is_full(p.workflow_id) then return 'full' end
local staged = keys.staged_poll(p.token)
if redis.call('LLEN', staged) == p.number - 1 then redis.call('RPUSH', staged, stamped(cmsgpack.pack(ARGV))) end
-- The pins stay until a piece is taken in, and cover the time before the poll is accepted.
for position = 2, #ARGV, 2 do
  blobs.each(ARGV[position], function(name) blobs.add_holder(name, 'key ' .. keys.arrivals(p.workflow_id)) end)
end
redis.call('PEXPIRE', staged, p.ttl_ms)
return 'staged'

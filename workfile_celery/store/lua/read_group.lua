#!lua flags=allow-oom
-- Reads a later page of the closed group that read_waiting.lua gave.
-- p: workflow_id, group, after (how many of its events the caller has)
-- Returns {number, data, sealed, sender} for each event, and none if the group has been admitted meanwhile.
--#include closed_groups

local group = int(p.group)
if redis.call('LINDEX', keys.closed_groups(p.workflow_id), 0) ~= group then return {} end
return read_group(group, p.after)

#!lua flags=allow-oom
-- Deletes a workflow's draft, if it has one.
-- p: w, name, expected? (its revision)
-- Returns 'gone' or 'stale'.

local revision = redis.call('HGET', keys.draft(p.w), 'revision')
if revision and p.expected and p.expected ~= revision then return 'stale' end
redis.call('DEL', keys.draft(p.w))
redis.call('SREM', keys.drafts, p.name)
return 'gone'

#!lua flags=no-writes
-- p: workflow_ids, version
-- Returns the digest of that version, for each of the workflows that has or had one; see include/versions.lua.
local digests = {}
for _, id in ipairs(p.workflow_ids) do
  digests[#digests + 1] = redis.call('HGET', keys.version(id, p.version), 'digest')
    or redis.call('HGET', keys.deployment(id), 'digest:' .. p.version) or nil
end
return digests

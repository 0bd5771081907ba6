-- A version is kept while it is recent, active, or needed by a group of events that it accepted.
--#include plans
--#include versioning

local VERSIONS_KEPT = 20

local function drop_version_if_unused(workflow_id, version)
  local deployment = redis.call('HMGET', keys.deployment(workflow_id), 'version', 'last_version')
  local fields = redis.call('HMGET', keys.version(workflow_id, version), 'digest', 'groups', 'format')
  local wanted = version == deployment[1] or tonumber(version) > deployment[2] - VERSIONS_KEPT
  if not fields[1] or fields[2] ~= '0' or wanted then return end
  if is_newer(fields[3]) then return end
  -- Its runs may be kept for much longer, and `--version` must still find them.
  redis.call('HSET', keys.deployment(workflow_id), 'digest:' .. version, fields[1])
  redis.call('DEL', keys.version(workflow_id, version), keys.definition(workflow_id, version))
  redis.call('ZREM', keys.versions(workflow_id), version)
  release_plan(fields[1])
end

local function read_version(workflow_id, version)
  return { tonumber(version), unpack(redis.call('HMGET', keys.version(workflow_id, version), 'record', 'sealed',
    'format')) }
end

-- What store.deployments.as_deployment reads.
local function read_deployment(workflow_id)
  local fields = redis.call('HMGET', keys.deployment(workflow_id), 'format', 'name', 'state', 'generation', 'limits',
    'version', 'token')
  if not fields[1] then return false end
  fields[6] = read_version(workflow_id, fields[6])
  return fields
end

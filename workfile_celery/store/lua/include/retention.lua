-- How long things are kept. The fleet's present setting counts, and the caller's only until one is stored.
local function retention_ms(name, callers_ms)
  return tonumber(redis.call('HGET', keys.retention, name)) or callers_ms
end

-- A workflow's own setting comes first.
local function run_retention_ms(status, workflow, callers_ms)
  local name = status == 'succeeded' and 'succeeded' or 'ended'
  local stored = redis.call('HMGET', keys.retention, name .. '|' .. (workflow or ''), name)
  return tonumber(stored[1] or stored[2]) or callers_ms
end

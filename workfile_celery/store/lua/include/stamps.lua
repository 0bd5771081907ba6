-- What an ended run holds, in short; see store/moving.py.

-- A failover can put another record in the place of a journal's last.
local server_since = redis.call('HGET', keys.server, 'changed_us') or ''

local function stamp_of(run, fields)
  fields = fields or redis.call('HGETALL', keys.run(run))
  return redis.call('XLEN', keys.journal(run)) .. '|' .. redis.sha1hex(server_since .. table.concat(fields, '|'))
end

-- How long an archived run stays in Redis too, while a worker may still bring a result for it.
local LINGER_MS = 24 * 3600 * 1000

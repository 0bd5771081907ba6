-- What an ended run holds, in short; see store/moving.py.

-- A failover can put another record in the place of a journal's last.
local server_since = redis.call('HGET', keys.server, 'changed_us') or ''

-- `fields` is its hash, as HGETALL gives it. Returns the stamp, and the length of the journal.
local function stamp_of(run, fields)
  local head = redis.call('XLEN', keys.journal(run))
  return redis.sha1hex(int(head) .. '|' .. server_since .. '|' .. table.concat(fields, '|')), head
end

local function by_name(fields)
  local named = {}
  for at = 1, #fields, 2 do named[fields[at]] = fields[at + 1] end
  return named
end

-- How long an archived run stays in Redis too, while a worker may still bring a result for it.
local LINGER_MS = 24 * 3600 * 1000

#!lua
-- Creates the one retry of an ended run, with the journal that was staged for it. Refused when Redis is full.
-- p: run, of, staged (how many inputs), backlog, twins; origin? (for include/rewinds.lua);
--    archived? {quiet, until_ms} (the archive has the original, and had heard of no retry at most a while before then)
-- Returns {'started'}, {'exists', the first retry}, {'missing'}, {'again'} (the plan or the inputs expired) or
--    {'full'}.
--#include gates

local staged = keys.staged(p.run.id)
local function refuse(...)
  redis.call('UNLINK', staged)
  return { ... }
end

local original = redis.call('HMGET', keys.run(p.of), 'status', 'retried_as', 'quiet')
local is_archived = not original[1]
original[2] = original[2] or redis.call('HGET', keys.archive_retries, p.of) or redis.call('GET', keys.retried(p.of))
if original[2] == p.run.id then return { 'started' } end
if original[2] then return refuse('exists', original[2]) end
if is_archived then
  if not p.archived then return refuse('missing') end
  if now > p.archived.until_ms then return refuse('again') end
  original[3] = p.archived.quiet
end
if redis.call('EXISTS', keys.plan(p.run.digest)) == 0 or redis.call('XLEN', staged) ~= p.staged then
  return refuse('again')
end
if p.run.gates then
  p.run.gates = gates_in_use(p.run.gates, p.twins)
  local gates = cjson.decode(p.run.gates)
  local queued = tonumber(redis.call('HGET', keys.load(gates.w), 'queued')) or 0
  if queued >= p.backlog and must_wait(gates) then return refuse('full') end
end

p.run.quiet = p.run.quiet or original[3]
create_run(p.run)
-- The staged journal begins with the same first record.
redis.call('RENAME', staged, keys.journal(p.run.id))
redis.call('PERSIST', keys.journal(p.run.id))
redis.call('HSET', keys.run(p.run.id), 'retry_of', p.of)
if p.origin then redis.call('HSET', keys.run(p.run.id), 'origin', p.origin) end
if is_archived then
  redis.call('HSET', keys.archive_retries, p.of, p.run.id)
else
  redis.call('HSET', keys.run(p.of), 'retried_as', p.run.id)
end
if enter_gates(p.run) then wake(p.run.id) end
return { 'started' }

-- Carrying out what Python has worked out for an event. `step` is a store.admission.Step.
--#include groups

local function overlapping(gates)
  if gates.key then
    local holder = redis.call('ZRANGE', keys.key_line(gates.w, gates.key), 0, 0)[1]
    return holder and 'Run ' .. holder .. ' held its key.'
  end
  local load = redis.call('HMGET', keys.load(gates.w), 'running', 'queued')
  return (load[1] or load[2]) and 'Another run of the workflow was in flight.'
end

local function adds_to_full_backlog(w, step)
  if step.gather then return backlog_is_full(w, open_group_for(w, step.gather)) end
  if not (step.keep or step.run) or not backlog_is_full(w) then return false end
  local gates = step.run and cjson.decode(step.run.gates)
  return not gates or (must_wait(gates) and not (step.skip_overlap and overlapping(gates)))
end

-- Returns the disposition, and the other fields of the receipt.
local function carry_out(w, number, step)
  if step.verdict then
    return step.verdict, { 'pending', 0, 'reason', step.reason, 'code', step.code or '' }
  elseif step.gather then
    gather(w, number, step.entry, step.gather)
    return step.gather.quiet_ms and 'debounced' or 'batched', { 'pending', 1 }
  end
  local reason = step.skip_overlap and overlapping(cjson.decode(step.run.gates))
  if reason then return 'skipped', { 'pending', 0, 'reason', reason } end
  create_run(step.run)
  if enter_gates(step.run) then wake(step.run.id) end
  local waits = redis.call('HEXISTS', keys.run(step.run.id), 'gate') == 1
  return waits and 'queued' or 'started', { 'pending', 0, 'run', step.run.id }
end

local function is_current(w, generation)
  return redis.call('HGET', keys.deployment(w), 'generation') == int(generation)
end

-- What a run passes between its creation and its start, in this order: its `queue_by` key, its tenant's limit,
-- its throttle, and a slot under the workflow's limit. A waiting run's `gate` field says where it stands.
-- A key serves runs in their order of creation, and the other gates by priority. The tenant's limit comes early so
-- that no tenant has more than that many runs in the lines which tenants share.
--#include allowance
--#include gate_lines
--#include runs

-- A script may have only 200 locals, so the block keeps all but these to itself.
local count_load, must_wait, gates_in_use, fill_slots, open_throttle, open_tenant, open_tenants
local enter_gates, leave_gates
do
  local STARTS_AT_ONCE = 100

  local function count_in(hash, what, change)
    if redis.call('HINCRBY', hash, what, change) <= 0 then redis.call('HDEL', hash, what) end
  end

  function count_load(workflow_id, what, change) count_in(keys.load(workflow_id), what, change) end

  local function tenant_line(tenant) return { key = keys.tenant_line(tenant), id = tenant } end
  local function throttle_line(lane) return { key = keys.throttle_line(lane), id = lane } end
  local function slot_line(workflow_id) return { key = keys.slot_line(workflow_id), id = workflow_id } end

  -- `gates` is a store.gates.Gates. A run from a trigger follows the active version's limit.
  local function has_slot(gates)
    local limit = gates.concurrency
    if gates.deployed then limit = tonumber(redis.call('HGET', keys.deployment(gates.w), 'concurrency')) or limit end
    return not limit or limit == 0 or (tonumber(redis.call('HGET', keys.load(gates.w), 'running')) or 0) < limit
  end

  -- A run counts against its tenant from when it passes this gate until it ends.
  local function tenant_has_room(gates)
    local limit = gates.tenant.limit
    if gates.deployed then limit = tonumber(redis.call('HGET', keys.deployment(gates.w), 'tenant_limit')) or limit end
    return limit == 0 or (tonumber(redis.call('HGET', keys.tenant_load(gates.w), gates.tenant.key)) or 0) < limit
  end

  -- A throttle's window holds each recent start by the time when it stops counting. A run that has passed the
  -- throttle and waits for a slot counts for as long as it waits.
  local function throttle_has_room(throttle)
    return redis.call('ZCOUNT', keys.throttle_window(throttle.lane), '(' .. int(now), '+inf') < throttle.limit
  end

  local function time_throttle(workflow_id, lane)
    local first = redis.call('ZRANGEBYSCORE', keys.throttle_window(lane), '-inf', '(inf', 'WITHSCORES', 'LIMIT', 0, 1)
    if first[1] then redis.call('ZADD', keys.due, 'LT', first[2], due_member('throttle', workflow_id, lane)) end
  end

  function must_wait(gates)
    return (gates.key and redis.call('EXISTS', keys.key_line(gates.w, gates.key)) == 1)
      or (gates.tenant and (gate_lines.anyone_waits(tenant_line(gates.tenant.key)) or not tenant_has_room(gates)))
      or (gates.throttle and (gate_lines.anyone_waits(throttle_line(gates.throttle.lane))
        or not throttle_has_room(gates.throttle)))
      or not has_slot(gates)
      or ((gates.concurrency or gates.deployed) and gate_lines.anyone_waits(slot_line(gates.w)))
  end

  -- Returns the gates, as JSON, with the twin of the key, the lane or the tenant if that is in use; see digests.py.
  function gates_in_use(text, twins)
    local gates = cjson.decode(text)
    local key, lane = twins[gates.key or ''], gates.throttle and twins[gates.throttle.lane]
    if key and redis.call('EXISTS', keys.key_line(gates.w, key)) == 1 then
      text = string.gsub(text, gates.key, key, 1)
    end
    if lane and (redis.call('EXISTS', keys.throttle_window(lane)) == 1
      or gate_lines.anyone_waits(throttle_line(lane))) then
      text = string.gsub(text, gates.throttle.lane, lane, 1)
    end
    local tenant = gates.tenant and twins[gates.tenant.key]
    if tenant and (redis.call('HEXISTS', keys.tenant_load(gates.w), tenant) == 1
      or gate_lines.anyone_waits(tenant_line(tenant))) then
      text = string.gsub(text, gates.tenant.key, tenant, 1)
    end
    return text
  end

  local function gates_of(run) return cjson.decode(redis.call('HGET', keys.run(run), 'gates')) end

  -- A run that has passed its tenant's gate goes to the back, or the older runs of a flood would always be first.
  local function stand_in(line, run, gates, gate)
    gate_lines.join(line, run, gates.tenant and gate ~= 'tenant' and next_number()
      or redis.call('HGET', keys.run(run), 'created_us'))
    redis.call('HSET', keys.run(run), 'gate', gate)
  end

  local function start_counted(run, gates, decided)
    count_load(gates.w, 'running', 1)
    if gates.throttle then
      redis.call('ZADD', keys.throttle_window(gates.throttle.lane), now + gates.throttle.per_ms, run)
      time_throttle(gates.w, gates.throttle.lane)
    end
    start_run(run, decided)
  end

  function fill_slots(workflow_id)
    local line = slot_line(workflow_id)
    for left = allowed(STARTS_AT_ONCE), 0, -1 do
      local run, turn = gate_lines.next_in(line)
      local gates = run and gates_of(run)
      if not run or not has_slot(gates) then return end
      if left == 0 then break end
      spend(1)
      gate_lines.take_turn(line, run, turn)
      redis.call('HDEL', keys.run(run), 'gate')
      count_load(workflow_id, 'queued', -1)
      start_counted(run, gates)
      wake(run)
    end
    set_due(now, 'slots', workflow_id)
  end

  -- The caller then fills the slots.
  function open_throttle(workflow_id, lane)
    local line, window = throttle_line(lane), keys.throttle_window(lane)
    local past = redis.call('ZCOUNT', window, '-inf', now)
    if past > 0 then redis.call('ZREMRANGEBYRANK', window, 0, math.min(past, 2 * STARTS_AT_ONCE) - 1) end
    for left = allowed(STARTS_AT_ONCE), 0, -1 do
      local run, turn = gate_lines.next_in(line)
      local gates = run and gates_of(run)
      if not run then redis.call('SREM', keys.throttle_lanes(workflow_id), lane) end
      if not run or not throttle_has_room(gates.throttle) then return time_throttle(workflow_id, lane) end
      if left == 0 then break end
      spend(1)
      gate_lines.take_turn(line, run, turn)
      redis.call('ZADD', window, '+inf', run)
      stand_in(slot_line(workflow_id), run, gates, 'slot')
    end
    set_due(now, 'throttle', workflow_id, lane)
  end

  local function pass_tenant(run, gates)
    if not gates.throttle then return stand_in(slot_line(gates.w), run, gates, 'slot') end
    stand_in(throttle_line(gates.throttle.lane), run, gates, 'throttle')
    redis.call('SADD', keys.throttle_lanes(gates.w), gates.throttle.lane)
    open_throttle(gates.w, gates.throttle.lane)
  end

  -- The caller then fills the slots.
  function open_tenant(workflow_id, tenant)
    local line = tenant_line(tenant)
    for left = allowed(STARTS_AT_ONCE), 0, -1 do
      local run, turn = gate_lines.next_in(line)
      local gates = run and gates_of(run)
      if not run then redis.call('ZREM', keys.tenants(workflow_id), tenant) end
      if not run or not tenant_has_room(gates) then return end
      if left == 0 then break end
      spend(1)
      gate_lines.take_turn(line, run, turn)
      count_in(keys.tenant_load(workflow_id), tenant, 1)
      pass_tenant(run, gates)
    end
    set_due(now, 'tenant', workflow_id, tenant)
  end

  -- Opens a few of the tenants whose numbers come `after`, and leaves the rest to the beat.
  function open_tenants(workflow_id, after)
    while allowed(1) > 0 do
      local found = redis.call('ZRANGEBYSCORE', keys.tenants(workflow_id), '(' .. after, '+inf', 'WITHSCORES',
        'LIMIT', 0, 1)
      if not found[1] then return end
      open_tenant(workflow_id, found[1])
      spend(1)
      after = int(tonumber(found[2]))
    end
    set_due(now, 'tenants', workflow_id, after)
  end

  local function pass_key(run, gates)
    if not gates.tenant then return pass_tenant(run, gates) end
    stand_in(tenant_line(gates.tenant.key), run, gates, 'tenant')
    redis.call('ZADD', keys.tenants(gates.w), 'NX', next_number(), gates.tenant.key)
    open_tenant(gates.w, gates.tenant.key)
  end

  -- `run` is what `create_run` was given. True if it starts now, and then the caller wakes it or commits its
  -- first decisions. A run without gates is a dry run.
  function enter_gates(run, decided)
    local gates = run.gates and cjson.decode(run.gates)
    if not gates then
      start_run(run.id, decided)
      return true
    end
    local waits = must_wait(gates)
    redis.call('HSET', keys.run(run.id), 'gates', run.gates)
    local priority = gates.priority or run.parent and gate_lines.priority_of(run.parent) or 0
    if priority ~= 0 then redis.call('HSET', keys.run(run.id), 'priority', priority) end
    if gates.key then
      redis.call('ZADD', keys.key_line(gates.w, gates.key), redis.call('HGET', keys.run(run.id), 'created_us'), run.id)
      if waits then redis.call('HSET', keys.run(run.id), 'gate', 'key') end
      redis.call('ZADD', keys.held_keys(gates.w), 'NX', now, gates.key)
    end
    if not waits then
      if gates.tenant then count_in(keys.tenant_load(gates.w), gates.tenant.key, 1) end
      start_counted(run.id, gates, decided)
      return true
    end
    count_load(gates.w, 'queued', 1)
    report_status(run.id, run.workflow, 'queued')
    if not gates.key or redis.call('ZCARD', keys.key_line(gates.w, gates.key)) == 1 then
      pass_key(run.id, gates)
      fill_slots(gates.w)
    end
    return false
  end

  local function hand_on_key(run, gates, held)
    local line = keys.key_line(gates.w, gates.key)
    redis.call('ZREM', line, run)
    local following = redis.call('ZRANGE', line, 0, 0)[1]
    if not following then
      redis.call('ZREM', keys.held_keys(gates.w), gates.key)
    elseif held then
      pass_key(following, gates_of(following))
    end
  end

  -- For a run that has ended, whether or not it ever started.
  function leave_gates(run)
    local fields = redis.call('HMGET', keys.run(run), 'gates', 'gate')
    if not fields[1] then return end
    local gates, gate = cjson.decode(fields[1]), fields[2]
    redis.call('HDEL', keys.run(run), 'gate')
    count_load(gates.w, gate and 'queued' or 'running', -1)
    if gate == 'slot' then gate_lines.leave(slot_line(gates.w), run) end
    local tenant = gate ~= 'key' and gates.tenant and gates.tenant.key
    if gate == 'tenant' then
      gate_lines.leave(tenant_line(tenant), run)
    elseif tenant then
      count_in(keys.tenant_load(gates.w), tenant, -1)
    end
    local lane = gate and gates.throttle and gates.throttle.lane
    if lane then
      gate_lines.leave(throttle_line(lane), run)
      redis.call('ZREM', keys.throttle_window(lane), run)
    end
    -- The key first, since its next run may be older than any other that waits at a later gate.
    if gates.key then hand_on_key(run, gates, gate ~= 'key') end
    if tenant then open_tenant(gates.w, tenant) end
    if lane then open_throttle(gates.w, lane) end
    fill_slots(gates.w)
  end
end

-- The kinds of due work that belong to events and their admission, for tick.lua.
--#include groups
--#include waits
--#defer completing
--#defer paged_kinds

local function add_trigger_kinds(kinds, reap)
  function kinds.arrivals(workflow_id) return paged_kinds().arrivals(workflow_id) end
  function kinds.outcome(workflow_id, group) return paged_kinds().outcome(workflow_id, group) end
  function kinds.waits_of(run, cursor) return settle_more_waits_of(run, cursor) end
  function kinds.admission(workflow_id) hint_admission(workflow_id) end
  function kinds.completing(workflow_id) completing().look_again(workflow_id) end
  function kinds.slots(workflow_id) fill_slots(workflow_id) end
  function kinds.shape(workflow_id, shape) return close_groups_of_shape(workflow_id, shape) end

  function kinds.group(workflow_id, group)
    close_group(workflow_id, group)
    wake_admission(workflow_id)
  end

  function kinds.throttle(workflow_id, lane)
    open_throttle(workflow_id, lane)
    fill_slots(workflow_id)
  end

  function kinds.tenant(workflow_id, tenant)
    open_tenant(workflow_id, tenant)
    fill_slots(workflow_id)
  end

  function kinds.tenants(workflow_id, after)
    open_tenants(workflow_id, after)
    fill_slots(workflow_id)
  end

  function kinds.poll(id)
    local key = keys.source(id)
    local fields = redis.call('HMGET', key, 'w', 'leased_ms', 'next_ms')
    if not fields[1] or redis.call('HGET', keys.deployment(fields[1]), 'state') ~= 'active' then return end
    local leased_ms, next_ms = tonumber(fields[2]), tonumber(fields[3])
    if leased_ms and (leased_ms > now or not reap) then
      set_due(math.max(leased_ms, now + 100), 'poll', id)
    elseif not leased_ms and next_ms > now then
      set_due(next_ms, 'poll', id)
    else
      redis.call('HDEL', key, 'leased_ms')
      hint(key, POLLS_QUEUE)
      set_due(now + HINT_AGAIN_MS, 'poll', id)
    end
  end
end

return add_trigger_kinds

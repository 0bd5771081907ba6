-- A workflow that is `completing` takes nothing new, and is archived once all that it has accepted is finished.
-- It keeps its wiring until then, so that it can be resumed. Its sources rest, as they do in a pause.
--#include groups

local LOOK_AGAIN_MS = 500
local completing = {}

local function wiring_of(workflow_id) return cjson.decode(redis.call('HGET', keys.deployment(workflow_id), 'wiring')) end

-- Archives the workflow if nothing is left, and returns whether it did.
local function finish(workflow_id)
  local wiring = wiring_of(workflow_id)
  -- Kept events may yet join the open groups, so those are closed last.
  if has_waiting_events(workflow_id) or redis.call('EXISTS', keys.arrivals(workflow_id)) == 1 then return false end
  if redis.call('HEXISTS', keys.load(workflow_id), 'groups') == 1 then
    for shape in pairs(wiring.shapes) do close_groups_of_shape(workflow_id, shape) end
  end
  if redis.call('EXISTS', keys.load(workflow_id)) == 1 then return false end
  for id in pairs(wiring.sources) do
    if holds_newer(keys.source(id)) then return false end
  end
  for id in pairs(wiring.sources) do
    redis.call('DEL', keys.source(id))
    clear_due('poll', id)
  end
  redis.call('HSET', keys.deployment(workflow_id), 'state', 'archived', 'wiring',
    '{"topics":[],"sources":{},"shapes":{}}')
  return true
end

-- For a change that leaves the workflow completing, or ends that.
function completing.follow_state(workflow_id)
  local is_completing = redis.call('HGET', keys.deployment(workflow_id), 'state') == 'completing'
  for _, pair in ipairs(wiring_of(workflow_id).topics) do
    redis.call(is_completing and 'SREM' or 'SADD', keys.listeners(pair[1]), workflow_id .. '|' .. pair[2])
  end
  if is_completing and not finish(workflow_id) then
    set_due(now + LOOK_AGAIN_MS, 'completing', workflow_id)
  else
    clear_due('completing', workflow_id)
  end
end

-- For the beat.
function completing.look_again(workflow_id)
  local key = keys.deployment(workflow_id)
  if holds_newer(key) or not finish(workflow_id) then
    set_due(now + LOOK_AGAIN_MS, 'completing', workflow_id)
  else
    redis.call('HINCRBY', key, 'generation', 1)
    redis.call('HSET', key, 'token', int(next_number()))
  end
end

return completing

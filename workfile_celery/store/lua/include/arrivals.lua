-- A poll that is too large for one script. Its worker stages the pieces, which count for nothing and expire.
-- The script that moves its cursor accepts them all at once, as an arrival. The beat then takes in one piece at
-- a time, and removes it in the same script. So a crash leaves either all of the items or none.
-- A piece is the stamped arguments of its call of stage_poll.lua. The load counts its events as `arriving`.
--#include admit_event

-- Returns false if pieces have expired, or were lost in a failover.
local function accept_staged(workflow_id, staged)
  if redis.call('LLEN', keys.staged_poll(staged.token)) ~= staged.pieces then return false end
  local arrival = int(next_number())
  redis.call('RENAME', keys.staged_poll(staged.token), keys.arrival(arrival))
  redis.call('PERSIST', keys.arrival(arrival))
  redis.call('RPUSH', keys.arrivals(workflow_id), arrival)
  count_load(workflow_id, 'arriving', staged.events)
  set_due(now, 'arrivals', workflow_id)
  return true
end

-- Keeps the events of the oldest piece for admission, and returns how much work that was.
local function take_in_piece(workflow_id)
  local arrival = redis.call('LINDEX', keys.arrivals(workflow_id), 0)
  if not arrival then return 0 end
  local piece = redis.call('LINDEX', keys.arrival(arrival), 0)
  if is_newer(string.match(piece, '^%d+')) then
    set_due(now + LEFT_FOR_MS, 'arrivals', workflow_id)
    return 0
  end
  local arguments = cmsgpack.unpack(unstamped(piece))
  local instructions = cjson.decode(arguments[1]).instructions
  for _, instruction in ipairs(instructions) do admit_event(workflow_id, instruction, arguments, true) end
  redis.call('LTRIM', keys.arrival(arrival), 1, -1)
  count_load(workflow_id, 'arriving', -#instructions)
  if redis.call('EXISTS', keys.arrival(arrival)) == 0 then redis.call('LPOP', keys.arrivals(workflow_id)) end
  if redis.call('EXISTS', keys.arrivals(workflow_id)) == 1 then set_due(now, 'arrivals', workflow_id) end
  wake_admission(workflow_id)
  return weight(#instructions, #piece)
end

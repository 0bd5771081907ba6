-- The beat's part of a large poll or group. It is deferred, since few ticks need it.
--#include arrivals
--#include closed_groups

local function outcome(workflow_id, group)
  if not holds_newer(keys.group(group)) then return tell_outcome(workflow_id, group) end
  set_due(now + LEFT_FOR_MS, 'outcome', workflow_id, group)
end

return { arrivals = take_in_piece, outcome = outcome }

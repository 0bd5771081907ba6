#!lua flags=allow-oom
-- Admits what was accepted earlier: the first closed group, or else the first events of the intake.
-- Whoever comes second with the same work finds it gone.
-- p: w, generation, steps; group (with one step), or first (the number of the first step's event)
-- Returns 'admitted', 'stale', or the newer format of a group at which it had to stop.
--#include admission

local w = p.w
local group = redis.call('LINDEX', keys.closed_groups(w), 0)
if not is_current(w, p.generation) or group ~= (p.group and int(p.group) or false) then return 'stale' end

if group then
  local is_batch = redis.call('HGET', keys.group(group), 'kind') == 'batch'
  local numbers, version = remove_closed_group(w, group)
  local disposition, fields = carry_out(w, numbers[1], p.steps[1])
  if is_batch and p.steps[1].run then disposition = 'batched' end
  for _, number in ipairs(numbers) do update_receipt(number, 'disposition', disposition, unpack(fields)) end
  drop_version_if_unused(w, version)
  return 'admitted'
end

if redis.call('LINDEX', keys.intake(w), 0) ~= int(p.first) then return 'stale' end
for _, step in ipairs(p.steps) do
  -- A group that has just closed goes before the run of any later event.
  if step.run and redis.call('EXISTS', keys.closed_groups(w)) == 1 then break end
  local format = newer_group(w, step)
  if format then return format end
  local number = redis.call('LPOP', keys.intake(w), 4)[1]
  local disposition, fields = carry_out(w, number, step)
  update_receipt(number, 'disposition', disposition, unpack(fields))
end
return 'admitted'

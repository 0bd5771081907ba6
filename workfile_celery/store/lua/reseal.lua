#!lua flags=allow-oom
-- Replaces encrypted values, each only if it is still what the caller read.
-- p: swaps, a list of {key, field or index, values (the old as its data, the new as its sealed)}
-- Returns how many it replaced.

-- How far the list has moved towards its head since it was read; nil once its reader's events have left.
local replaced, shift = 0, 0
for _, swap in ipairs(p.swaps) do
  local old, new = data(swap.values), sealed(swap.values)
  if swap.field then
    if redis.call('HGET', swap.key, swap.field) == old then
      redis.call('HSET', swap.key, swap.field, new)
      replaced = replaced + 1
    end
  elseif shift then
    local at = swap.index - shift
    if at < 0 or redis.call('LINDEX', swap.key, at) ~= old then at = redis.call('LPOS', swap.key, old) end
    shift = at and swap.index - at or nil
    if at then
      redis.call('LSET', swap.key, at, new)
      replaced = replaced + 1
    end
  end
end
return replaced

-- Numbers for runs and received events. Each is larger than the last and at least the time in microseconds,
-- so they order things and date them.
--#include clock

local function next_number()
  local number = math.max((tonumber(redis.call('GET', keys.sequence)) or 0) + 1, now_us)
  redis.call('SET', keys.sequence, number)
  return number
end

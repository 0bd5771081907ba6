-- An event's number is at least its time in microseconds, and larger than any before it.
--#include clock

local function next_event_number()
  local number = math.max((tonumber(redis.call('GET', keys.event_counter)) or 0) + 1, now_us)
  redis.call('SET', keys.event_counter, number)
  return number
end

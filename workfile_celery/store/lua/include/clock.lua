-- The one clock of the whole system. Tests replace this file to control time.
local now_us
do
  local time = redis.call('TIME')
  now_us = time[1] * 1000000 + time[2]
end
local now = math.floor(now_us / 1000)

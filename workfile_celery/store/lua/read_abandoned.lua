#!lua flags=no-writes
-- Says which attempts of some processes are abandoned, and still have no result.
-- p: processes
-- Returns a list of {process, run, attempt, ms since its claim, ms since it was abandoned}.
--#include clock

local found = {}
for _, process in ipairs(p.processes) do
  local told = redis.call('HGETALL', keys.abandoned(process))
  for at = 1, #told, 2 do
    local run, attempt = string.match(told[at], '^([^|]*)|(.*)$')
    local claimed_ms, abandoned_ms = string.match(told[at + 1], '^(%d+) (%d+)$')
    if redis.call('HEXISTS', keys.work(run), attempt) == 1 then
      found[#found + 1] = { process, run, attempt, now - claimed_ms, now - abandoned_ms }
    end
  end
end
return found

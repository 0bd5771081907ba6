#!lua flags=allow-oom
-- Removes the runs that the archive has, if they are still as they were read. One that a worker may yet bring a
-- result for stays a while longer, and is archived again if that comes.
-- p: runs, each {id, stamp}
-- Returns {how many it has looked at, how many it has removed}.
--#include runs
--#include stamps

local MOST_WORK, LARGEST_TO_READ = 200, 1000

local function may_get_result(run, named)
  local size = redis.call('HLEN', keys.work(run))
  if size == 0 then return false end
  if now - named.ended_ms >= math.min(LINGER_MS, run_retention_ms(named.status, named.workflow, LINGER_MS)) then
    return false
  end
  if size > LARGEST_TO_READ then return true end
  for _, state in ipairs(redis.call('HVALS', keys.work(run))) do
    if string.find(state, '^stale|') or string.find(state, '^claimed|') then return true end
  end
  return false
end

-- Whoever detached the archive means the runs to stay.
if redis.call('HEXISTS', keys.archive, 'id') == 0 then return { #p.runs, 0 } end

local done, dropped, work, last_ends = 0, 0, 0, {}
local newest_us = tonumber(redis.call('HGET', keys.archive, 'newest_us')) or 0
while done < #p.runs and work < MOST_WORK do
  done = done + 1
  local run, stamp = unpack(p.runs[done])
  local fields = redis.call('HGETALL', keys.run(run))
  if stamp_of(run, fields) == stamp then
    local named = by_name(fields)
    if may_get_result(run, named) then
      redis.call('HSET', keys.archive_lingering, run, stamp)
      work = work + 2
    else
      last_ends[named.workflow] = math.max(last_ends[named.workflow] or 0, named.ended_ms)
      newest_us = math.max(newest_us, named.created_us)
      clear_due('remove_run', run)
      work, dropped = work + remove_run(run), dropped + 1
    end
  end
  work = work + 1
end
-- For a schedule that counts from the end of its workflow's last run.
for workflow, ended_ms in pairs(last_ends) do
  local field = 'ended|' .. workflow
  redis.call('HSET', keys.archive, field, int(math.max(ended_ms, redis.call('HGET', keys.archive, field) or 0)))
end
-- When the newest run that has left was created, for start.lua.
redis.call('HSET', keys.archive, 'newest_us', int(newest_us))
redis.call('HINCRBY', keys.archive, 'moved', dropped)
return { done, dropped }

#!lua flags=allow-oom
-- Removes the runs that the archive has, if they are still as they were read. One that a worker may yet bring a
-- result for stays a while longer, and is archived again if that comes.
-- p: runs, each {id, stamp}
-- Returns {how many it has looked at, how many it has removed}.
--#include runs
--#include stamps

local MOST_WORK, LARGEST_TO_READ = 200, 1000

local function may_get_result(run)
  local fields = redis.call('HMGET', keys.run(run), 'ended_ms', 'status', 'workflow')
  local size = redis.call('HLEN', keys.work(run))
  if size == 0 or now - fields[1] >= math.min(LINGER_MS, run_retention_ms(fields[2], fields[3], LINGER_MS)) then
    return false
  end
  if size > LARGEST_TO_READ then return true end
  for _, state in ipairs(redis.call('HVALS', keys.work(run))) do
    if string.find(state, '^stale|') or string.find(state, '^claimed|') then return true end
  end
  return false
end

-- For a schedule that counts from the end of its workflow's last run.
local function note_end(run)
  local fields = redis.call('HMGET', keys.run(run), 'workflow', 'ended_ms')
  if tonumber(fields[2]) > (tonumber(redis.call('HGET', keys.archive, 'ended|' .. fields[1])) or 0) then
    redis.call('HSET', keys.archive, 'ended|' .. fields[1], fields[2])
  end
end

-- Whoever detached the archive means the runs to stay.
if redis.call('HEXISTS', keys.archive, 'id') == 0 then return { #p.runs, 0 } end

local done, dropped, work = 0, 0, 0
while done < #p.runs and work < MOST_WORK do
  done = done + 1
  local run, stamp = unpack(p.runs[done])
  if stamp_of(run) == stamp then
    if may_get_result(run) then
      redis.call('HSET', keys.archive_lingering, run, stamp)
    else
      note_end(run)
      clear_due('remove_run', run)
      work, dropped = work + remove_run(run), dropped + 1
    end
  end
  work = work + 1
end
redis.call('HINCRBY', keys.archive, 'moved', dropped)
return { done, dropped }

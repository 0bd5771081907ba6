#!lua flags=no-writes
-- Looks at the next runs of an ended status, by time of creation, for those that are to be archived now.
-- p: status, after (a score), settle_ms (how long one stays after its end, unless its retention is shorter), count
-- Returns {their ids, the score to go on after, or '' at the end}.
--#include clock
--#include retention
--#include stamps
--#include versioning

local shortest_ms = p.settle_ms
for _, kept_ms in ipairs(redis.call('HVALS', keys.retention)) do shortest_ms = math.min(shortest_ms, kept_ms) end

local do_any_linger = redis.call('EXISTS', keys.archive_lingering) == 1

local function is_movable(run)
  local fields = redis.call('HMGET', keys.run(run), 'format', 'ended_ms', 'workflow')
  if not fields[2] or is_newer(fields[1]) then return false end
  local age_ms = now - fields[2]
  if age_ms < shortest_ms then return false end
  local copied = do_any_linger and redis.call('HGET', keys.archive_lingering, run)
  local stays_ms = copied and copied == stamp_of(run, redis.call('HGETALL', keys.run(run))) and LINGER_MS or p.settle_ms
  return age_ms >= stays_ms or age_ms >= run_retention_ms(p.status, fields[3], stays_ms)
end

local page = redis.call('ZRANGEBYSCORE', keys.runs_with_status(p.status), p.after,
  p.settle_ms > 0 and int(now_us - shortest_ms * 1000) or '+inf', 'WITHSCORES', 'LIMIT', 0, p.count)
local runs = {}
for position = 1, #page, 2 do
  if is_movable(page[position]) then runs[#runs + 1] = page[position] end
end
return { runs, #page == 2 * p.count and '(' .. page[#page] or '' }

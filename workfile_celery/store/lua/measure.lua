#!lua flags=no-writes
-- The gauges, at one instant. Its cost does not grow with the number of runs.
-- p: statuses, queues, workflows (their ids)
-- Returns {runs by status, depths and ages by queue, {kept events, dead letters, letters lost} by workflow,
--          leases, the longest hold, the timers' lag, the beat's age or -1}.
--#include clock

local function since(at_ms) return math.max(0, now - (tonumber(at_ms) or now)) end
local function since_first(key) return since(redis.call('ZRANGE', key, 0, 0, 'WITHSCORES')[2]) end

local runs, depths, ages, kept = {}, {}, {}, {}
for at, status in ipairs(p.statuses) do runs[at] = redis.call('ZCARD', keys.runs_with_status(status)) end
for at, queue in ipairs(p.queues) do
  depths[at] = redis.call('LLEN', keys.queue(queue)) + (redis.call('HGET', keys.fair_counts, queue) or 0)
  local next_out = redis.call('LINDEX', keys.queue(queue), -1) or ''
  ages[at] = since(string.match(next_out, '^{"sent":%d+,"due":(%d+)') or string.match(next_out, '^{"sent":(%d+)'))
end
for at, workflow_id in ipairs(p.workflows) do
  kept[at] = { redis.call('LLEN', keys.intake(workflow_id)) / 4, redis.call('ZCARD', keys.dead_letters(workflow_id)),
    tonumber(redis.call('HGET', keys.deployment(workflow_id), 'letters_lost')) or 0 }
end

local beat_ms = redis.call('GET', keys.heartbeat)
return { runs, depths, ages, kept, redis.call('ZCARD', keys.leases), since_first(keys.held_since),
  math.max(since_first(keys.due), since_first(keys.schedules)), beat_ms and since(beat_ms) or -1 }

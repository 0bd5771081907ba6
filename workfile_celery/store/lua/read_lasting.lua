#!lua flags=no-writes
-- Says what is known of attempts that have lasted.
-- p: attempts, a list of {run, attempt}
-- Returns for each {whether its result is stored, whether it is within a timeout, ms since it last reported
-- progress or saved a checkpoint, or -1}.
--#include due
--#include progress

local found = {}
for position, each in ipairs(p.attempts) do
  local field, abandoned = unpack(redis.call('HMGET', keys.work(each.run), each.attempt, 'abandoned|' .. each.attempt))
  local is_awaited = field and not abandoned and string.sub(field, 1, 8) == 'claimed|'
  local timeout_ms = tonumber(redis.call('ZSCORE', keys.due, due_member('timeout', each.run, each.attempt)))
  local heard_ms, path = 0, path_of(each)
  -- Progress is kept by step, so that of a later attempt says nothing for one that has been replaced.
  for _, text in ipairs(is_awaited and redis.call('HMGET', keys.progress(each.run), path, 'saved|' .. path) or {}) do
    heard_ms = math.max(heard_ms, text and tonumber(string.match(text, '^%d+')) or 0)
  end
  found[position] = {
    not field and redis.call('EXISTS', keys.run(each.run)) or 0,
    is_awaited and (timeout_ms or 0) > now and 1 or 0,
    heard_ms > 0 and math.max(0, now - heard_ms) or -1,
  }
end
return found

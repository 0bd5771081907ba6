-- The order in which a queue's attempts get a slot.
-- The broker's list is first in, first out, so it holds only the next few. The rest wait in a line for each
-- workflow, and the lines take turns. Within a line, runs take turns as in weighted fair queueing: an attempt
-- is due at its run's last place, or the line's clock if that is later, plus a stride that priority shortens.
-- Whoever takes a message from the list fills it up again, and so does the beat.
-- Runs that need a decider share the control queue in the same way, with '' for the attempt. While one is in line,
-- its ticket is in `sent` at IN_LINE_MS past the time it joined, so it is neither asked for twice nor taken for lost.
--#include broker
--#include due
--#include open_attempts

-- Deciding is quick, and messages for admission take up room in that list too.
local LISTED = { attempts = 2, [CONTROL_QUEUE] = 32 }
local SKIPPED_AT_ONCE = 20
local IN_LINE_MS = 1e15
-- Far less than the shortest stride. It keeps equals in the order in which they came.
local HAIR = 2 ^ -16

local function exact(number) return string.format('%.17g', number) end

local function line_and_stride(queue, run)
  local fields = redis.call('HMGET', keys.run(run), 'workflow', 'priority')
  return queue .. '|' .. (fields[1] or ''), 2 ^ -(tonumber(fields[2]) or 0)
end

local function join_line(queue, run, ticket)
  local line, stride = line_and_stride(queue, run)
  local clock = tonumber(redis.call('HGET', keys.fair_clocks, line))
  if not clock then
    -- Just behind the line whose turn it is, so that lines which come and go cannot keep that one waiting.
    local first = tonumber(redis.call('ZRANGE', keys.fair_turns(queue), 0, 0, 'WITHSCORES')[2]) or 0
    redis.call('ZADD', keys.fair_turns(queue), exact(first + HAIR), line)
  end
  clock = (clock or 0) + HAIR
  local place = exact(math.max(clock, tonumber(redis.call('ZSCORE', keys.fair_places(line), run)) or 0) + stride)
  redis.call('HSET', keys.fair_clocks, line, exact(clock))
  redis.call('ZADD', keys.fair_places(line), place, run)
  redis.call('HINCRBY', keys.fair_counts, queue, redis.call('ZADD', keys.fair_line(line), place, ticket))
end

-- Counts an attempt out of its line, and returns whether any is left there.
local function count_out(queue, line)
  if redis.call('HINCRBY', keys.fair_counts, queue, -1) <= 0 then redis.call('HDEL', keys.fair_counts, queue) end
  if redis.call('EXISTS', keys.fair_line(line)) == 1 then return true end
  redis.call('UNLINK', keys.fair_places(line))
  redis.call('HDEL', keys.fair_clocks, line)
  redis.call('ZREM', keys.fair_turns(queue), line)
  return false
end

local function leave_line(queue, run, ticket)
  local line = line_and_stride(queue, run)
  if redis.call('ZREM', keys.fair_line(line), ticket) == 0 then return end
  -- The undo of a cancelled flood must not wait behind the places that the flood had.
  if count_out(queue, line) then redis.call('ZREM', keys.fair_places(line), run) end
end

-- Takes the next attempt in fair order, and returns its run and key.
local function next_in_line(queue)
  local line = redis.call('ZRANGE', keys.fair_turns(queue), 0, 0)[1]
  if not line then return nil end
  local first = redis.call('ZPOPMIN', keys.fair_line(line))
  local run, attempt = string.match(first[1] or '|', '^([^|]*)|(.*)$')
  if count_out(queue, line) then
    local _, stride = line_and_stride(queue, run)
    local place, places = tonumber(first[2]), keys.fair_places(line)
    local clock = (tonumber(redis.call('HGET', keys.fair_clocks, line)) or 0)
      + 1 / math.max(redis.call('ZCARD', places), 1)
    clock = exact(math.min(math.max(clock, place - stride), place))
    redis.call('HSET', keys.fair_clocks, line, clock)
    if tonumber(redis.call('ZSCORE', places, run)) == place then redis.call('ZREM', places, run) end
    redis.call('ZINCRBY', keys.fair_turns(queue), exact(stride), line)
  end
  return run, attempt
end

local function fill_list(queue)
  if redis.call('HEXISTS', keys.fair_counts, queue) == 0 then return end
  local room = (LISTED[queue] or LISTED.attempts) - redis.call('LLEN', keys.queue(queue))
  for _ = 1, SKIPPED_AT_ONCE do
    if room <= 0 then return end
    local run, attempt = next_in_line(queue)
    if not run then return end
    local open = attempt ~= '' and open_attempt(run, attempt)
    local sent_ms = attempt == '' and tonumber(redis.call('ZSCORE', keys.sent(queue), run .. '|')) or 0
    if open then
      publish(queue, run .. '|' .. attempt, open.message)
      room = room - 1
    elseif sent_ms > IN_LINE_MS then
      publish_decide(run, nil, sent_ms - IN_LINE_MS)
      room = room - 1
    end
  end
end

-- Sends an open attempt's message, or without one asks for a decider, now or when its turn comes.
local function line_up(queue, run, attempt, message)
  local ticket = run .. '|' .. attempt
  local has_room = redis.call('LLEN', keys.queue(queue)) < (LISTED[queue] or LISTED.attempts)
  if has_room and redis.call('HEXISTS', keys.fair_counts, queue) == 0 then
    if message then return publish(queue, ticket, message) end
    return publish_decide(run)
  end
  if not message then redis.call('ZADD', keys.sent(queue), int(IN_LINE_MS + now), ticket) end
  join_line(queue, run, ticket)
  if has_room then fill_list(queue) end
end

-- Takes an open attempt from wherever it waits for a worker. A message that is already listed stays there.
local function stop_sending(queue, run, attempt)
  local ticket = run .. '|' .. attempt
  if redis.call('ZREM', keys.sent(queue), ticket) == 1 then return end
  clear_due('resend', run, attempt)
  leave_line(queue, run, ticket)
end

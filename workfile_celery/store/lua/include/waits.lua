-- Event waits. An event never goes to a wait directly: the wait is asked to settle, and takes the oldest
-- match that its run has not taken, or expires. That one step decides every race between the two.
-- An event's number is at least its time in microseconds, so numbers order events and date them.
--#include allowance
--#include deciders
--#include versioning

local WAITS_AT_ONCE = 100
-- How many more events this script may pass over because their run has taken them.
local skips_left = 1000
local LONG_STRETCH = 100
-- How much more of events it may copy into journals.
local EVENT_BYTES_AT_ONCE = 1024 * 1024
local event_bytes_left = EVENT_BYTES_AT_ONCE

local function index_member(fingerprint, number)
  return fingerprint .. '|' .. string.format('%017d', number)
end

local function indexed_after(index, fingerprint, from, count)
  local numbers = redis.call(
    'ZRANGEBYLEX', index, '[' .. index_member(fingerprint, from), '(' .. fingerprint .. '}', 'LIMIT', 0, count)
  for position, member in ipairs(numbers) do numbers[position] = tonumber(string.sub(member, -17)) end
  return numbers
end

local function takers_of(run, number)
  local text = redis.call('HGET', keys.takers(run), int(number))
  return text and cjson.decode(text) or {}
end

local function is_within(path, outer)
  return string.sub(path, 1, #outer + 1) == outer .. '.'
end

local function shares_with(wait, taker)
  for _, branch in ipairs(wait.branches) do
    if is_within(taker, string.match(branch, '^(.*)%.')) and not is_within(taker, branch) then return true end
  end
end

-- A wait in a branch that shares events does not mind the waits of that branch's siblings.
local function is_untaken(run, wait, number)
  if redis.call('SISMEMBER', keys.taken(run), number) == 0 then return true end
  local takers = wait.branches and takers_of(run, number) or {}
  for _, taker in ipairs(takers) do
    if not shares_with(wait, taker) then return false end
  end
  return #takers > 0
end

local function take(run, path, wait, number)
  redis.call('SADD', keys.taken(run), number)
  if not wait.branches then return end
  local takers = takers_of(run, number)
  takers[#takers + 1] = path
  redis.call('HSET', keys.takers(run), int(number), cjson.encode(takers))
end

-- Remembers the stretch that it skipped, so that a run's thousandth event costs what its first did.
-- Returns math.huge if there is none, and nil if the script has skipped all that it may.
local function first_untaken(run, wait, index, fingerprint, from)
  local name = (index == keys.event_index and 'all|' or 'own|') .. fingerprint
  -- Each branch has its own stretch, which it keeps from one pass of a loop to the next.
  if wait.branches then name = name .. '|' .. string.gsub(wait.branches[1], '%[%d+%]', '') end
  -- A long search is also kept by where it began, or waits that begin elsewhere would undo its progress.
  local search = name .. '|' .. int(from)
  local stretch, reached = unpack(redis.call('HMGET', keys.skips(run), name, search))
  local low, high = string.match(stretch or '', '^(%d+),(%d+)$')
  low, high = tonumber(low), tonumber(high)
  if not (low and low <= from and from <= high + 1) then low, high = from, from - 1 end
  high = math.max(high, tonumber(reached) or high)
  local skipped, found = 0, nil
  while not found do
    local number = indexed_after(index, fingerprint, high + 1, 1)[1]
    if not number or is_untaken(run, wait, number) then
      found = number or math.huge
    elseif skips_left == 0 then
      break
    else
      high, skipped, skips_left = number, skipped + 1, skips_left - 1
    end
  end
  if skipped > 0 then
    local furthest = tonumber(redis.call('HGET', keys.skips(run), 'furthest')) or 0
    redis.call('HSET', keys.skips(run), name, int(low) .. ',' .. int(high), 'furthest', math.max(furthest, high))
    if not found or skipped >= LONG_STRETCH then redis.call('HSET', keys.skips(run), search, int(high)) end
  end
  return found
end

-- Returns math.huge if there is none, and nil if a later script must go on looking.
local function oldest_match(run, wait)
  local oldest, is_certain = math.huge, true
  local function look(index, fingerprint, earliest)
    for _, number in ipairs(wait.again or {}) do
      if number >= oldest then break end
      if number >= earliest and redis.call('ZSCORE', index, index_member(fingerprint, number))
        and is_untaken(run, wait, number) then
        oldest = number
      end
    end
    local from = math.max(earliest, (wait.after or 0) + 1)
    local found = first_untaken(run, wait, index, fingerprint, from)
    if found then oldest = math.min(oldest, found) else is_certain = false end
  end
  for _, filter in ipairs(wait.filters) do
    local earliest = filter.fresh and wait.floor + 1 or 1
    look(keys.event_index, filter.fingerprint, math.max(earliest, filter.since_ms * 1000, (filter.beyond or 0) + 1))
    look(keys.inbox_index(run), filter.fingerprint, earliest)
    look(keys.inbox_index(run), filter.pinned, earliest)
  end
  return is_certain and oldest or nil
end

local function stored_wait(run, path)
  local text = redis.call('HGET', keys.waits(run), path)
  return text and cjson.decode(text)
end

local function unlisten(run, path)
  local wait = stored_wait(run, path)
  if not wait then return end
  for _, filter in ipairs(wait.filters) do
    redis.call('ZREM', keys.wait_index, filter.fingerprint .. '|' .. run .. '|' .. path)
  end
  redis.call('HDEL', keys.waits(run), path)
  clear_due('wait', run, path)
end

-- The event came in time, so the wait can neither pass over it nor expire.
local function leave_wait(run, path, format)
  redis.call('HSET', keys.run(run), 'note', 'An event that it waits for is stored in format ' .. format ..
    ', and this release reads format ' .. FORMAT .. '. It is left for the beat of a later release.')
  set_due(now + LEFT_FOR_MS, 'wait_again', run, path)
end

-- The field of a run's `work` that is set until a link's event is taken. Unlike `taken`, it outlasts the run's end.
local function untaken_link(number)
  return 'link_untaken|' .. int(number)
end

-- Appends the wait's answer if it has one, and says which. The caller wakes the run.
local function settle(run, path, wait)
  local answer = '","path":"' .. path .. '","wait":' .. int(wait.serial)
  local number = oldest_match(run, wait)
  if not number then return set_due(now, 'wait_again', run, path) end
  if number < (wait.until_ms and (wait.until_ms + 1) * 1000 or math.huge) then
    if event_bytes_left <= 0 then return set_due(now, 'wait_again', run, path) end
    local event = redis.call('HGET', keys.inbox(run), number)
    if event then
      redis.call('HDEL', keys.work(run), untaken_link(number))
    else
      local broadcast = redis.call('HMGET', keys.event(int(number)), 'data', 'sealed', 'format')
      if is_newer(broadcast[3]) then return leave_wait(run, path, broadcast[3]) end
      event = broadcast[1]
      keep_sealed(run, event, broadcast[2])
    end
    local deadline = wait.until_ms and ',"until_ms":' .. int(wait.until_ms) or ''
    local input = '{"type":"event_received' .. answer .. ',"number":' .. int(number) .. deadline .. '}'
    event_bytes_left = event_bytes_left - #event
    take(run, path, wait, number)
    append(run, 'i', input, 't', now, 'p', event)
    unlisten(run, path)
    return 'received'
  elseif wait.until_ms and wait.until_ms <= now then
    append_input(run, '{"type":"wait_expired' .. answer .. '}')
    unlisten(run, path)
    return 'expired'
  end
end

-- Returns 1 if the wait took an event.
local function settle_and_wake(run, path)
  local wait = stored_wait(run, path)
  local answer = wait and settle(run, path, wait)
  if answer then wake(run) end
  return answer == 'received' and 1 or 0
end

local function has_few_waits(run) return redis.call('HLEN', keys.waits(run)) <= allowed(WAITS_AT_ONCE) end

-- If they are many, it is left to the beat.
local function settle_waits_of(run)
  if not has_few_waits(run) then
    set_due(now, 'waits_of', run, '0')
    return 0
  end
  local woken, paths = 0, redis.call('HKEYS', keys.waits(run))
  -- The order of a hash differs from server to server, and which wait gets an event must not.
  table.sort(paths)
  for _, path in ipairs(paths) do woken = woken + settle_and_wake(run, path) end
  spend(#paths)
  return woken
end

-- The beat's part of that, from a cursor of HSCAN. Returns how many it has looked at.
local function settle_more_waits_of(run, cursor)
  local page = redis.call('HSCAN', keys.waits(run), cursor, 'COUNT', WAITS_AT_ONCE)
  for position = 1, #page[2], 2 do settle_and_wake(run, page[2][position]) end
  if page[1] ~= '0' then set_due(now, 'waits_of', run, page[1]) end
  return #page[2] / 2
end

-- The paths of the run's first waits under a fingerprint that follow the path `after`.
local function paths_waiting(run, fingerprint, after, count)
  local prefix = fingerprint .. '|' .. run
  local paths = redis.call('ZRANGEBYLEX', keys.wait_index, '(' .. prefix .. '|' .. after, '(' .. prefix .. '}',
    'LIMIT', 0, count)
  for position, member in ipairs(paths) do paths[position] = string.sub(member, #prefix + 2) end
  return paths
end

-- Settles the run's waits for an event that is addressed to it. Of many, only those under its fingerprints
-- are asked, and only until one has it for itself.
local function settle_waits_for(run, number, fingerprints)
  if has_few_waits(run) then return settle_waits_of(run) end
  local paths, woken = {}, 0
  for _, fingerprint in ipairs(fingerprints) do
    for _, path in ipairs(paths_waiting(run, fingerprint, '', WAITS_AT_ONCE + 1)) do paths[#paths + 1] = path end
  end
  table.sort(paths)
  for position, path in ipairs(paths) do
    if position > WAITS_AT_ONCE then return woken + settle_waits_of(run) end
    woken = woken + settle_and_wake(run, path)
    if redis.call('SISMEMBER', keys.taken(run), number) == 1 and not takers_of(run, number)[1] then break end
  end
  return woken
end

-- Adds each twin filter under which an event is indexed already; see fingerprints.py.
local function with_twins(run, text, twins)
  for _, twin in ipairs(twins) do
    if indexed_after(keys.event_index, twin.fingerprint, 0, 1)[1]
      or indexed_after(keys.inbox_index(run), twin.fingerprint, 0, 1)[1]
      or indexed_after(keys.inbox_index(run), twin.pinned, 0, 1)[1] then
      local _, opening = string.find(text, '"filters":[', 1, true)
      text = string.sub(text, 1, opening) .. twin.filter .. ',' .. string.sub(text, opening + 1)
    end
  end
  return text
end

local function listen(run, path, text)
  local wait = cjson.decode(text)
  -- The decider's clock is an estimate, and an event that is already here must win. A wait that goes on
  -- after declining an event keeps its deadline, or a flood of such events would put it off for ever.
  if wait.until_ms and not wait.after then wait.until_ms = math.max(wait.until_ms, now) end
  -- A fresh filter passes over all that was published before the wait first listened. cjson would round it.
  for _, filter in ipairs(wait.filters) do
    if filter.fresh and not wait.floor then
      wait.floor = wait.after or tonumber(redis.call('GET', keys.event_counter)) or 0
      text = '{"floor":' .. int(wait.floor) .. ',' .. string.sub(text, 2)
    end
  end
  if settle(run, path, wait) then return end
  redis.call('HSET', keys.waits(run), path, text)
  for _, filter in ipairs(wait.filters) do
    redis.call('ZADD', keys.wait_index, 0, filter.fingerprint .. '|' .. run .. '|' .. path)
  end
  if wait.until_ms then set_due(wait.until_ms, 'wait', run, path) end
end

local function release(run, number, path)
  local others = {}
  for _, taker in ipairs(takers_of(run, number)) do
    if taker ~= path then others[#others + 1] = taker end
  end
  if #others > 0 then
    redis.call('HSET', keys.takers(run), int(number), cjson.encode(others))
  else
    redis.call('HDEL', keys.takers(run), int(number))
    redis.call('SREM', keys.taken(run), number)
  end
  if number <= (tonumber(redis.call('HGET', keys.skips(run), 'furthest')) or 0) then
    redis.call('DEL', keys.skips(run))
  end
  settle_waits_of(run)
end

local function waits_after(fingerprint, cursor, count)
  return redis.call('ZRANGEBYLEX', keys.wait_index, '(' .. fingerprint .. '|' .. cursor, '(' .. fingerprint .. '}',
    'LIMIT', 0, count)
end

-- Settles the waits under a fingerprint, from after `cursor`. What is left over becomes due for the beat.
local function spread(fingerprint, cursor)
  local prefix = fingerprint .. '|'
  local most = allowed(WAITS_AT_ONCE)
  local members = waits_after(fingerprint, cursor, most + 1)
  local woken, count = 0, math.min(#members, most)
  for position = 1, count do
    cursor = string.sub(members[position], #prefix + 1)
    woken = woken + settle_and_wake(string.match(cursor, '^([^|]*)|(.*)$'))
  end
  spend(count)
  if #members > most then set_due(now, 'spread', fingerprint, cursor) end
  return woken, count
end

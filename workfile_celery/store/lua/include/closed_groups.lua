-- A closed group of any size is admitted a page at a time. Its reader first goes through all of it, and gives
-- the events that are left out their own verdicts. One script then decides for the rest, and stores that as the
-- group's `outcome`. The beat tells it to the receipts that are beyond the first page.
-- The group's hash counts the events that have been `read` and `left_out`. One that is left out has no number.
--#include carry_out

local PAGE_EVENTS, PAGE_BYTES = 200, 1024 * 1024

-- Returns {number, data, sealed} for some of the events that follow the first `after`, and their size.
local function group_page(group, after)
  local events, bytes = {}, 0
  while #events < PAGE_EVENTS and bytes < PAGE_BYTES do
    local at = 3 * (after + #events)
    local event = redis.call('LRANGE', keys.group_events(group), at, at + 2)
    if not event[1] then break end
    events[#events + 1], bytes = event, bytes + #event[2] + #event[3]
  end
  return events, bytes
end

-- Adds its sender to each event of the page. It notes the published ones too, for the run's waits look back to
-- its first event, and must not be offered the rest of its own batch.
local function read_group(group, after)
  local events = group_page(group, after)
  local read = tonumber(redis.call('HGET', keys.group(group), 'read')) or 0
  for _, event in ipairs(events) do
    local receipt = redis.call('HMGET', keys.receipt(event[1]), 'by', 'event')
    event[4] = receipt[1] or ''
    if receipt[2] then redis.call('SADD', keys.group_taken(group), receipt[2]) end
  end
  if after <= read and read < after + #events then redis.call('HSET', keys.group(group), 'read', after + #events) end
  return events
end

local function offer_to_waits(group, number)
  local published = redis.call('HGET', keys.receipt(number), 'event')
  if published then redis.call('SREM', keys.group_taken(group), published) end
end

-- `position` counts from 0.
local function leave_out(workflow_id, group, position, instruction)
  local event = redis.call('LRANGE', keys.group_events(group), 3 * position, 3 * position + 2)
  if event[1] == '' then return end
  turn_away(workflow_id, event[1], instruction, event[2], event[3])
  offer_to_waits(group, event[1])
  redis.call('LSET', keys.group_events(group), 3 * position, '')
  redis.call('HINCRBY', keys.group(group), 'left_out', 1)
  redis.call('HSET', keys.group(group), 'format', FORMAT)
end

-- Tells the next page of events what became of their group, and returns how much work that was.
local function tell_outcome(workflow_id, group)
  local outcome = cjson.decode(redis.call('HGET', keys.group(group), 'outcome'))
  local events, bytes = group_page(group, 0)
  for _, event in ipairs(events) do
    local is_untold = event[1] ~= '' and event[1] ~= outcome.told
    if is_untold and outcome.verdict then
      turn_away(workflow_id, event[1], outcome, event[2], event[3])
    elseif is_untold then
      update_receipt(event[1], unpack(outcome.receipt))
    end
  end
  redis.call('LTRIM', keys.group_events(group), 3 * #events, -1)
  if redis.call('EXISTS', keys.group_events(group)) == 1 then
    set_due(now, 'outcome', workflow_id, group)
  else
    redis.call('UNLINK', keys.group(group))
  end
  return weight(#events, bytes)
end

-- Carries out the instruction for the `members` events that are not left out, of which `first` is the first.
-- Returns false if the caller has another view of the group.
local function admit_group(workflow_id, group, instruction, members, first)
  local size = redis.call('LLEN', keys.group_events(group)) / 3
  local kind, version, tally, read, left_out = unpack(redis.call('HMGET', keys.group(group), 'kind', 'version',
    'tally', 'read', 'left_out'))
  if tonumber(read) ~= size or size - (left_out or 0) ~= members then return false end
  if tally and redis.call('HINCRBY', keys.tallies(workflow_id), tally, -size) <= 0 then
    redis.call('HDEL', keys.tallies(workflow_id), tally)
  end
  redis.call('LPOP', keys.closed_groups(workflow_id))
  redis.call('HINCRBY', keys.version(workflow_id, version), 'groups', -1)
  count_load(workflow_id, 'groups', -1)

  local outcome = instruction
  if first and not instruction.verdict then
    follow_twins(workflow_id, instruction)
    offer_to_waits(group, first)
    outcome = { told = first, receipt = carry_out(workflow_id, first, instruction, kind == 'batch') }
    local run = instruction.run and instruction.run.id
    if run and redis.call('EXISTS', keys.run(run), keys.group_taken(group)) == 2 then
      redis.call('RENAME', keys.group_taken(group), keys.taken(run))
    end
  end
  redis.call('UNLINK', keys.group_taken(group))
  redis.call('HSET', keys.group(group), 'format', FORMAT, 'outcome', cjson.encode(outcome))
  tell_outcome(workflow_id, group)
  drop_version_if_unused(workflow_id, version)
  return true
end

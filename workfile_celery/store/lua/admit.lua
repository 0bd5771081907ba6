#!lua
-- Admits new events of one entry, in order, and moves their source's cursor. Refused when Redis is full.
-- p: workflow_id, generation, instructions; token and from_outside, or source {id, nonce, cursor, next_ms}
-- Returns {'admitted', receipts, whether work is left}; or with nothing stored {'stale'} (the deployment
-- has changed), {'moved'} (the source has), {'behind'} (earlier events must go first), {'full'} or
-- {'newer_format', format} (of a group that an instruction would join).
--#include carry_out
--#include outbox
--#include receipts

local REPLY_KEPT_MS = 600000
local workflow_id, source = p.workflow_id, p.source

local earlier = p.token and redis.call('GET', keys.admitted(p.token))
if earlier then
  return { 'admitted', read_receipts(cjson.decode(earlier)), has_admission_work(workflow_id) and 1 or 0 }
end
if source and redis.call('HGET', keys.source(source.id), 'turn') ~= source.nonce then return { 'moved' } end
if not is_current(workflow_id, p.generation) then return { 'stale' } end
for _, instruction in ipairs(p.instructions) do
  -- The time that the sender chose has just passed, and it must choose the next.
  if instruction.gather and (instruction.gather.closes_ms or math.huge) <= now then return { 'stale' } end
  follow_twins(workflow_id, instruction)
  if ((instruction.gather or instruction.run) and has_waiting_events(workflow_id))
    or (instruction.run and redis.call('EXISTS', keys.closed_groups(workflow_id)) == 1) then
    return { 'behind' }
  end
  local format = newer_group(workflow_id, instruction)
  if format then return { 'newer_format', format } end
end
-- A source's events are stored all together or not at all, since one cursor stands for them.
if source and p.instructions[1] and backlog_is_full(workflow_id) then return { 'full' } end

-- The receipt of the first event with the instruction's id. One that came to nothing does not count: a dead letter
-- gives way to its sender's next try, and a skipped occurrence to its backfill.
local function first_with_id(instruction)
  local twin = instruction.twins and instruction.twins[instruction.seen]
  local first = redis.call('GET', keys.seen(workflow_id, instruction.seen)) or twin and redis.call('GET',
    keys.seen(workflow_id, twin))
  local disposition = first and redis.call('HGET', keys.receipt(first), 'disposition')
  if disposition == 'rejected' or disposition == 'guard_error' then return nil, first end
  return not (disposition == 'skipped' and instruction.fills_in) and first
end

local function admit(instruction)
  local shown = instruction.id and { 'id', instruction.id } or {}
  if instruction.by then shown = { 'by', instruction.by, unpack(shown) } end
  local first, unused = noted(instruction.outbox_note), nil
  if instruction.seen and not first then first, unused = first_with_id(instruction) end
  if first then
    take_note(instruction.outbox_note, first)
    return open_receipt(workflow_id, instruction.entry, 'disposition', 'duplicate', 'first', first,
      'reason', 'An event with this id was received before.', unpack(shown))
  elseif instruction.gather and tally_is_full(workflow_id, instruction.gather) then
    return open_receipt(workflow_id, instruction.entry, 'disposition', 'rejected', 'code', 'trigger.tally', 'reason',
      int(instruction.gather.most_tallied) .. ' events of its kind are waiting already.', unpack(shown))
  elseif not source and adds_to_full_backlog(workflow_id, instruction) then
    return open_receipt(workflow_id, instruction.entry, 'disposition', 'rejected', 'code', 'trigger.backlog', 'reason',
      'The backlog of ' .. redis.call('HGET', keys.deployment(workflow_id), 'backlog') ..
      ' is full (limits.backlog). Send the event again later.', unpack(shown))
  end
  if unused then remove_dead_letter(workflow_id, unused) end
  local number
  if instruction.keep then
    number = select(2, keep(workflow_id, instruction.entry, data(instruction.keep), sealed(instruction.keep),
      unpack(shown)))
  else
    number = open_receipt(workflow_id, instruction.entry, unpack(shown))
    if instruction.verdict then
      turn_away(workflow_id, number, instruction, instruction.letter and data(instruction.letter),
        instruction.letter and sealed(instruction.letter))
    else
      carry_out(workflow_id, { number }, instruction)
    end
  end
  if instruction.seen then
    redis.call('SET', keys.seen(workflow_id, instruction.seen), number, 'PX', redis.call('HGET',
      keys.deployment(workflow_id), 'retention_ms'))
  end
  if instruction.verdict ~= 'rejected' then take_note(instruction.outbox_note, number) end
  return number
end

local numbers = {}
for position, instruction in ipairs(p.instructions) do numbers[position] = admit(instruction) end
if p.token then redis.call('SET', keys.admitted(p.token), cjson.encode(numbers), 'PX', REPLY_KEPT_MS) end
if source then
  local key = keys.source(source.id)
  redis.call('HSET', key, 'turn', next_number(), 'cursor', data(source.cursor), 'sealed', sealed(source.cursor),
    'next_ms', source.next_ms)
  redis.call('HDEL', key, 'leased_ms', 'failures', 'problem')
  if redis.call('HGET', key, 'kind') == 'poll' then
    set_due(source.next_ms, 'poll', source.id)
    if p.instructions[1] then redis.call('HSET', keys.deployment(workflow_id), 'last_polled', next_number()) end
  else
    -- A pause that came meanwhile has taken it out, and no beat could fire it.
    redis.call('ZADD', keys.schedules, 'XX', source.next_ms, source.id)
  end
end
wake_admission(workflow_id)
return { 'admitted', read_receipts(numbers), has_admission_work(workflow_id) and 1 or 0 }

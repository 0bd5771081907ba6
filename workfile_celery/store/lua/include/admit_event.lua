-- Admitting one new event: its id, its receipt, and its instruction.
--#include carry_out
--#include outbox

-- The receipt of the first event with the instruction's id. One that came to nothing does not count: a dead letter
-- gives way to its sender's next try, and a skipped occurrence to its backfill.
local function first_with_id(workflow_id, instruction)
  local twin = instruction.twins and instruction.twins[instruction.seen]
  local first = redis.call('GET', keys.seen(workflow_id, instruction.seen)) or twin and redis.call('GET',
    keys.seen(workflow_id, twin))
  local disposition = first and redis.call('HGET', keys.receipt(first), 'disposition')
  if disposition == 'rejected' or disposition == 'guard_error' then return nil, first end
  return not (disposition == 'skipped' and instruction.fills_in) and first
end

-- Returns the number of its receipt. `arguments` are those of the call that brought the instruction.
local function admit_event(workflow_id, instruction, arguments, is_from_source)
  local function packed(position) return arguments[position], arguments[position + 1] end
  local shown = instruction.id and { 'id', instruction.id } or {}
  if instruction.by then shown = { 'by', instruction.by, unpack(shown) } end
  local first, unused = noted(instruction.outbox_note), nil
  if instruction.seen and not first then first, unused = first_with_id(workflow_id, instruction) end
  if first then
    take_note(instruction.outbox_note, first)
    return open_receipt(workflow_id, instruction.entry, 'disposition', 'duplicate', 'first', first,
      'reason', 'An event with this id was received before.', unpack(shown))
  elseif instruction.gather and tally_is_full(workflow_id, instruction.gather) then
    return open_receipt(workflow_id, instruction.entry, 'disposition', 'rejected', 'code', 'trigger.tally', 'reason',
      int(instruction.gather.most_tallied) .. ' events of its kind are waiting already.', unpack(shown))
  elseif not is_from_source and adds_to_full_backlog(workflow_id, instruction) then
    return open_receipt(workflow_id, instruction.entry, 'disposition', 'rejected', 'code', 'trigger.backlog', 'reason',
      'The backlog of ' .. redis.call('HGET', keys.deployment(workflow_id), 'backlog') ..
      ' is full (limits.backlog). Send the event again later.', unpack(shown))
  end
  if unused then remove_dead_letter(workflow_id, unused) end
  local number
  if instruction.keep then
    local event, secrets = packed(instruction.keep)
    number = select(2, keep(workflow_id, instruction.entry, event, secrets, unpack(shown)))
  else
    number = open_receipt(workflow_id, instruction.entry, unpack(shown))
    if instruction.letter then
      turn_away(workflow_id, number, instruction, packed(instruction.letter))
    elseif instruction.verdict then
      turn_away(workflow_id, number, instruction)
    else
      carry_out(workflow_id, number, instruction)
    end
  end
  if instruction.seen then
    redis.call('SET', keys.seen(workflow_id, instruction.seen), number, 'PX', redis.call('HGET',
      keys.deployment(workflow_id), 'retention_ms'))
  end
  if instruction.verdict ~= 'rejected' then take_note(instruction.outbox_note, number) end
  return number
end

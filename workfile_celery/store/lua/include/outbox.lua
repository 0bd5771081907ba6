-- The note that an outbox row has been carried out; see outbox.py. `note` is nil for any other request.
local function noted(note)
  return note and redis.call('GET', keys.idempotency(note))
end

local function take_note(note, outcome)
  if note then redis.call('SET', keys.idempotency(note), outcome, 'NX') end
end

-- Publishes an event, to the log or to one run, and settles the waits that may want it.
-- p: name, event, id, token, fingerprints, twins, has_key, every, shapes (how many the caller indexed for),
--    run?, retention_ms, shown_id? (for receipts), pinned (to the step at `path`), path?, only_if_awaited?,
--    from_outside?, outbox_note?
-- Returns {'published', waits woken}, {'duplicate'}, {'new_shapes'}, {'missing'}, {'ended'},
-- {'needs_key'}, {'unawaited'} or {'full', workflow}.
--#include blobs
--#include event_numbers
--#include intake
--#include outbox
--#include retention
--#include waits

-- Without the key, the caller cannot name the waits that match on a sensitive value.
local function lacks_key()
  return not p.has_key and redis.call('SISMEMBER', keys.keyed_events, p.name) == 1
end

-- The event's own fingerprints, and each twin that a wait has stored already.
local function fingerprints(has_wait)
  local all = { unpack(p.fingerprints) }
  for _, twin in ipairs(p.twins) do
    if has_wait(twin) then all[#all + 1] = twin end
  end
  return all
end

-- A pinned event is for the wait at `p.path`.
local function address(run, number)
  local function has_wait(twin)
    if p.pinned then return string.find(redis.call('HGET', keys.waits(run), p.path) or '', twin, 1, true) end
    return paths_waiting(run, twin, '', 1)[1]
  end
  keep_sealed(run, data(p.event), sealed(p.event))
  redis.call('HSET', keys.inbox(run), number, data(p.event))
  blobs.hold_for_run(run, data(p.event))
  local indexed = fingerprints(has_wait)
  if not p.pinned then indexed[#indexed + 1] = p.every end
  for _, fingerprint in ipairs(indexed) do
    redis.call('ZADD', keys.inbox_index(run), 0, index_member(fingerprint, number))
  end
  if p.pinned then return settle_and_wake(run, p.path) end
  return settle_waits_for(run, number, indexed)
end

local function broadcast(number)
  local indexed = fingerprints(function(twin) return waits_after(twin, '', 1)[1] end)
  redis.call('HSET', keys.event(int(number)), 'format', FORMAT, 'data', data(p.event), 'sealed', sealed(p.event),
    'fingerprints', p.every .. ' ' .. table.concat(indexed, ' '))
  blobs.hold_for_key(keys.event(int(number)), data(p.event))
  redis.call('ZADD', keys.event_index, 0, index_member(p.every, number))
  set_due(now + retention_ms('events', p.retention_ms), 'remove_event', int(number))
  for _, fingerprint in ipairs(indexed) do
    redis.call('ZADD', keys.event_index, 0, index_member(fingerprint, number))
  end
  hand_to_triggers(p.name, data(p.event), sealed(p.event), number, p.shown_id)
  local woken = spread(p.every, '')
  for _, fingerprint in ipairs(indexed) do woken = woken + spread(fingerprint, '') end
  return woken
end

local function is_awaited()
  for _, fingerprint in ipairs(fingerprints(function() return true end)) do
    if waits_after(fingerprint, '', 1)[1] then return true end
  end
  return waits_after(p.every, '', 1)[1] ~= nil
end

local function emit()
  local earlier = noted(p.outbox_note) or redis.call('GET', keys.event_id(p.id))
  if earlier then
    take_note(p.outbox_note, earlier)
    return { earlier == p.token and 'published' or 'duplicate' }
  end
  if redis.call('SCARD', keys.event_shapes(p.name)) + redis.call('SCARD', keys.event_shapes('')) ~= p.shapes then
    return { 'new_shapes' }
  end
  if lacks_key() then return { 'needs_key' } end
  if p.run then
    local status = redis.call('HGET', keys.run(p.run), 'status')
    if not status then return { 'missing' } end
    if ENDED[status] then return { 'ended' } end
  else
    if p.only_if_awaited and not is_awaited() then return { 'unawaited' } end
    local workflow = full_listener(p.name)
    if workflow then return { 'full', workflow } end
  end
  redis.call('SET', keys.event_id(p.id), p.token, 'PX', math.max(retention_ms('events', p.retention_ms), 1))
  take_note(p.outbox_note, p.token)
  local number = next_event_number()
  return { 'published', p.run and address(p.run, number) or broadcast(number) }
end

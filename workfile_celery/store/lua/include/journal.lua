-- Appending to a run's stream and reading it. records.py describes the fields.
--#include blobs
--#include clock

local TAIL_RECORDS, TAIL_BYTES, FEW_RECORDS = 200, 1024 * 1024, 4
local ENDED = { succeeded = true, failed = true, cancelled = true }

local function keep_sealed(run, record, secrets)
  if secrets and secrets ~= '' then
    redis.call('HSET', keys.secrets(run), string.sub(record, 2, 17), secrets)
  end
end

-- Returns the record's number.
local function append(run, kind, record, ...)
  blobs.hold_for_run(run, record)
  if select('#', ...) > 2 then blobs.hold_for_run(run, (select(4, ...))) end
  return tonumber(string.sub(redis.call('XADD', keys.journal(run), '0-*', kind, record, ...), 3))
end

local function append_input(run, input, secrets)
  -- A late input is recorded, but an ended run keeps no secrets.
  if secrets and secrets ~= '' and not ENDED[redis.call('HGET', keys.run(run), 'status')] then
    keep_sealed(run, input, secrets)
  end
  return append(run, 'i', input, 't', now)
end

-- Up to TAIL_RECORDS or TAIL_BYTES of them. It reads a few at a time, since nothing tells a record's size.
local function records_after(run, after)
  local records, bytes = {}, 0
  repeat
    local few = redis.call('XRANGE', keys.journal(run), '0-' .. int(after + #records + 1), '+', 'COUNT', FEW_RECORDS)
    for _, record in ipairs(few) do
      records[#records + 1], bytes = record, bytes + #record[2][2] + #(record[2][6] or '')
    end
  until #few < FEW_RECORDS or #records >= TAIL_RECORDS or bytes >= TAIL_BYTES
  return records
end

-- `seen` is {number, time} of the last record that a process has read. A failover can lose the end of a
-- journal, whose numbers are then used again, and what the process remembers is no longer true.
local function still_there(run, seen)
  if not seen then return true end
  local id = '0-' .. int(seen[1])
  local record = redis.call('XRANGE', keys.journal(run), id, id)[1]
  return record ~= nil and tonumber(record[2][4]) == seen[2]
end

-- A reader that is far behind gets the snapshot instead of the records that it covers.
local function read_tail(run, after, use_snapshot)
  if not still_there(run, p.seen) then after = 0 end
  local fields = redis.call('HMGET', keys.run(run), 'format', 'snapshot')
  local covered, snapshot = tonumber(fields[2]) or 0, false
  if use_snapshot and covered > after and (after == 0 or covered - after > 5 * TAIL_RECORDS) then
    snapshot = redis.call('GET', keys.snapshot(run))
    if snapshot then after = covered end
  end
  return { tonumber(fields[1]), now, redis.call('XLEN', keys.journal(run)), snapshot, after,
    records_after(run, after) }
end

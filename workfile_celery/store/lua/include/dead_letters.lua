-- A dead letter is an accepted event that its workflow could not use. It has the number of its receipt.
--#include blobs
--#include clock
--#include due
--#include retention
--#include versioning

-- For a workflow that was last deployed before the setting existed.
local USUAL_DEAD_LETTER_MS = 30 * 24 * 3600 * 1000
local LETTERS_IN_LINE = 100

local function has_room_for_dead_letter(workflow_id)
  return redis.call('ZCARD', keys.dead_letters(workflow_id)) < tonumber(redis.call('HGET',
    keys.deployment(workflow_id), 'backlog'))
end

-- Returns the reason for its receipt. No letter is dropped to make room for another.
local function keep_dead_letter(workflow_id, number, entry, event, secrets, code, reason)
  local key = keys.dead_letter(number)
  if redis.call('EXISTS', key) == 0 then
    if not has_room_for_dead_letter(workflow_id) then
      redis.call('HINCRBY', keys.deployment(workflow_id), 'letters_lost', 1)
      return reason .. ' It was not kept, for the workflow has as many dead letters as limits.backlog allows.'
    end
    local sender = redis.call('HMGET', keys.receipt(number), 'id', 'by')
    local until_ms = now + retention_ms('ended',
      redis.call('HGET', keys.deployment(workflow_id), 'dead_letter_ms') or USUAL_DEAD_LETTER_MS)
    redis.call('HSET', key, 'format', FORMAT, 'entry', entry, 'event', event, 'sealed', secrets,
      'id', sender[1] or '', 'by', sender[2] or '', 'kept_ms', now, 'until_ms', until_ms)
    blobs.hold_for_key(key, event)
    redis.call('ZADD', keys.dead_letters(workflow_id), number, number)
    set_due(until_ms, 'remove_dead_letter', number, workflow_id)
  end
  redis.call('HSET', key, 'code', code, 'reason', reason)
  return reason
end

-- Puts all of the workflow's dead letters in line. Only the first stand in `redelivering`. The rest are those
-- after the deployment's `redeliver_after` up to its `redeliver_until`, and one moves up whenever one leaves.
local function redeliver_all(workflow_id)
  local letters, line = keys.dead_letters(workflow_id), keys.redelivering(workflow_id)
  local last = redis.call('ZRANGE', letters, -1, -1)[1]
  if not last then return end
  redis.call('UNLINK', line)
  redis.call('ZRANGESTORE', line, letters, 0, LETTERS_IN_LINE - 1)
  redis.call('HSET', keys.deployment(workflow_id), 'redeliver_after', redis.call('ZRANGE', line, -1, -1)[1],
    'redeliver_until', last)
end

local function stop_redelivering(workflow_id, number)
  if redis.call('ZREM', keys.redelivering(workflow_id), number) == 0 then return end
  local key = keys.deployment(workflow_id)
  local after, last = unpack(redis.call('HMGET', key, 'redeliver_after', 'redeliver_until'))
  if not after then return end
  local following = redis.call('ZRANGEBYSCORE', keys.dead_letters(workflow_id), '(' .. after, last, 'LIMIT', 0, 1)[1]
  if not following then return redis.call('HDEL', key, 'redeliver_after', 'redeliver_until') end
  redis.call('ZADD', keys.redelivering(workflow_id), following, following)
  redis.call('HSET', key, 'redeliver_after', following)
end

local function is_redelivering(workflow_id, number)
  if redis.call('ZSCORE', keys.redelivering(workflow_id), number) then return true end
  local after, last = unpack(redis.call('HMGET', keys.deployment(workflow_id), 'redeliver_after', 'redeliver_until'))
  return after and tonumber(after) < tonumber(number) and tonumber(number) <= tonumber(last)
end

-- Returns 1 if the workflow had it.
local function remove_dead_letter(workflow_id, number)
  if redis.call('ZREM', keys.dead_letters(workflow_id), number) == 0 then return 0 end
  stop_redelivering(workflow_id, number)
  redis.call('UNLINK', keys.dead_letter(number))
  clear_due('remove_dead_letter', number, workflow_id)
  return 1
end

#!lua flags=allow-oom
-- Creates a notification or moves it on. It belongs to a run that was accepted, so a full Redis takes it.
-- p: id, token (the same when a call is resent), status, detail?
--    and, to create it or replace what it says: data, recipients, retention_ms, inbox?, run_id?, idempotency_key?
-- Returns its fields and values, or nothing if there is no such notification.
--#include blobs
--#include due
--#include notifications
--#include retention

local key = keys.notification(p.id)
local format, status, position, token = unpack(redis.call('HMGET', key, 'format', 'status', 'position', 'token'))
if not status and not p.data then return {} end
if status and (tonumber(format) > FORMAT or token == p.token) then return redis.call('HGETALL', key) end

if not status then
  position = string.format('%017d', now_us) .. '|' .. p.id
  redis.call('HSET', key, 'format', FORMAT, 'position', position, 'created_ms', int(now))
  redis.call('ZADD', keys.notifications, 0, position)
  set_due(now + retention_ms('notifications', p.retention_ms), 'remove_notification', p.id)
end
for _, name in ipairs({ 'run_id', 'idempotency_key' }) do
  if p[name] then redis.call('HSETNX', key, name, p[name]) end
end

local is_settled = status == 'delivered' or status == 'suppressed' or (status == 'sent' and p.status ~= 'delivered')
if is_settled or (status and p.status == 'queued') then return redis.call('HGETALL', key) end

if p.data and status ~= 'sent' then
  unindex_recipients(key, position)
  redis.call('HSET', key, 'data', data(p.data), 'recipients', table.concat(p.recipients, ' '))
  for _, recipient in ipairs(p.recipients) do redis.call('ZADD', keys.notifications_to(recipient), 0, position) end
  if sealed(p.data) ~= '' then redis.call('HSET', key, 'sealed', sealed(p.data)) end
  blobs.hold_for_key(key, data(p.data))
  if p.inbox then redis.call('HSET', key, 'inbox', p.inbox) end
end

move_notification(key, position, status, p.status, p.detail)
redis.call('HSET', key, 'token', p.token)

if p.status == 'sending' then
  redis.call('HINCRBY', key, 'attempt_count', 1)
elseif p.status == 'suppressed' and p.detail then
  redis.call('HSET', key, 'suppression_reason', p.detail)
end
if p.status == 'delivered' then
  redis.call('HSET', key, 'delivered_ms', int(now))
  local inbox = redis.call('HGET', key, 'inbox')
  if inbox then
    redis.call('ZADD', keys.notify_inbox(inbox), 0, position)
    redis.call('ZADD', keys.notify_unread(inbox), 0, position)
  end
end
return redis.call('HGETALL', key)

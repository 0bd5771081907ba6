#!lua flags=allow-oom
-- Takes an attempt for one delivery. The same nonce may claim again; any other is a duplicate message.
-- p: run, attempt, nonce, input (the journal's record of the claim), lease_ms, after, seen?, limit?
-- Returns {'claimed', tail}, {'waiting'} (in its connection's line), {'gone'}, {'stale'} or {'newer_format', format}.
--#include attempts

local TURNED_AWAY_MS = 600000

local format = tonumber(redis.call('HGET', keys.run(p.run), 'format')) or 0
if format > FORMAT then return { 'newer_format', format } end

local open, field = open_attempt(p.run, p.attempt)
local ticket = p.run .. '|' .. p.attempt
if open then
  -- A worker that is told to wait goes away, so no stray copy of its claim may win the attempt later.
  if p.limit and (redis.call('EXISTS', keys.turned_away(p.nonce)) == 1
    or not enter_connection(p.run, p.attempt, open, p.limit)) then
    redis.call('SET', keys.turned_away(p.nonce), 1, 'PX', TURNED_AWAY_MS)
    return { 'waiting' }
  end
  redis.call('HSET', keys.work(p.run), p.attempt, 'claimed|' .. p.nonce)
  if redis.call('ZREM', keys.sent(open.queue), ticket) == 0 then clear_due('resend', p.run, p.attempt) end
  redis.call('HDEL', keys.run(p.run), 'note')
  append(p.run, 'k', data(p.input), 't', now)
  if open.timeout_ms then set_due(now + open.timeout_ms, 'timeout', p.run, p.attempt) end
elseif field == 'stale|' .. p.nonce then
  -- This may be a stray copy of a claim that was acted on, so only the worker can withdraw the attempt.
  return { 'stale' }
elseif field ~= 'claimed|' .. p.nonce then
  return { 'gone' }
end
redis.call('ZADD', keys.leases, now + p.lease_ms, ticket)
return { 'claimed', read_tail(p.run, p.after, true) }

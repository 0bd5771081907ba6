#!lua flags=allow-oom
-- Replaces a step's checkpoint, if the attempt still has its claim. The run's `checkpoints` hash has it under
-- the step's path, and its sensitive values under `sealed|path`.
-- p: claim {run, attempt, nonce, progress?}, number (counts the attempt's checkpoints), checkpoint
-- Returns 'saved' or 'stale'.
--#include blobs
--#include progress

local run, path = p.claim.run, path_of(p.claim)
if redis.call('HGET', keys.work(run), p.claim.attempt) ~= 'claimed|' .. p.claim.nonce then return 'stale' end
-- A stray copy of an earlier call must not put the checkpoint back.
local nonce, number = string.match(redis.call('HGET', keys.progress(run), 'saved|' .. path) or '', ' (%S+) (%d+)$')
if nonce == p.claim.nonce and tonumber(number) >= p.number then return 'saved' end
redis.call('HSET', keys.checkpoints(run), path, data(p.checkpoint), 'sealed|' .. path, sealed(p.checkpoint))
blobs.hold_for_run(run, data(p.checkpoint))
redis.call('HSET', keys.progress(run), 'saved|' .. path, int(now) .. ' ' .. p.claim.nonce .. ' ' .. int(p.number))
keep_progress(p.claim)
return 'saved'

#!lua
-- Adds one input to the journal of a retry that does not exist yet. It expires unless retry.lua takes it up.
-- p: run, number (its place, from 1), input, ttl_ms
--#include blobs
--#include clock

local staged = keys.staged(p.run)
if redis.call('XLEN', staged) == p.number - 1 then
  redis.call('XADD', staged, '0-*', 'i', data(p.input), 't', now)
  blobs.hold_for_run(p.run, data(p.input))
end
redis.call('PEXPIRE', staged, p.ttl_ms)

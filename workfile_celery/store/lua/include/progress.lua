-- A run's `progress` hash has two fields for a step, each of which starts with its time and a space:
--   path         the latest report of progress
--   saved|path   the nonce and the number of the latest checkpoint
--#include clock

local function path_of(claim) return string.match(claim.attempt, '^(.*)#') end

-- The caller has checked that the claim stands.
local function keep_progress(claim)
  if claim.progress then
    redis.call('HSET', keys.progress(claim.run), path_of(claim), int(now) .. ' ' .. data(claim.progress))
  end
end

-- A plan lives for as long as a run or a deployment holds it.
local function hold_plan(digest)
  if redis.call('HINCRBY', keys.plan_users, digest, 1) == 1 then redis.call('PERSIST', keys.plan(digest)) end
end

local function release_plan(digest)
  if redis.call('HINCRBY', keys.plan_users, digest, -1) <= 0 then
    redis.call('HDEL', keys.plan_users, digest)
    redis.call('DEL', keys.plan(digest))
  end
end

#!lua flags=allow-oom
-- Forgets the retries that the archive has heard of, in a while: a caller of retry.lua may have read it before.
-- p: retries, by original
local KEPT_MS = 600000

for run, retry in pairs(p.retries) do
  if redis.call('HDEL', keys.archive_retries, run) == 1 then redis.call('SET', keys.retried(run), retry, 'PX', KEPT_MS) end
end

#!lua flags=allow-oom
-- Gives up the decider's lock when there was nothing to decide.
-- p: run, token, head (the last record that the caller saw), status
--#include runs
if redis.call('HGET', keys.run(p.run), 'decider') == p.token then
  unlock(p.run)
  redis.call('HDEL', keys.run(p.run), 'crashes', 'resends')
  if redis.call('XLEN', keys.journal(p.run)) > p.head then
    wake(p.run)
  else
    set_status(p.run, p.status)
  end
end
return 'unlocked'

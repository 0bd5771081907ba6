-- The operations that most commits do not need. Every call of a script defines its functions anew, so
-- store_commit.lua defers these.
--#include announce
--#include gates
--#include notifications
--#include waits

local rare = { announce = announce_event, set_status = set_status, tell_of_end = tell_of_end }

function rare.settle_notification(_, op) settle_notification(op.id, op.status, op.detail) end
function rare.unlisten(run, op) unlisten(run, op.path) end
function rare.release(run, op) release(run, op.number, op.path) end

function rare.listen(run, op)
  for _, name in ipairs(op.keyed_names) do redis.call('SADD', keys.keyed_events, name) end
  listen(run, op.path, with_twins(run, op.wait, op.twins))
end

function rare.start_child(_, op)
  if redis.call('EXISTS', keys.run(op.run.id)) == 0 then
    if op.run.gates and next(op.twins) then op.run.gates = gates_in_use(op.run.gates, op.twins) end
    create_run(op.run)
    if enter_gates(op.run) then wake(op.run.id) end
  end
end

function rare.end_run(run, kept_ms)
  end_run(run, kept_ms)
  leave_gates(run)
end

return rare

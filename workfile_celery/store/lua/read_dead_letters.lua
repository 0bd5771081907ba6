#!lua flags=no-writes
-- p: workflow_id, numbers (as strings), fields
-- Returns {number, whether it is being redelivered, the fields} for each that is a dead letter of the workflow.
--#include dead_letters

local rows = {}
for _, number in ipairs(p.numbers) do
  if redis.call('ZSCORE', keys.dead_letters(p.workflow_id), number) then
    rows[#rows + 1] = { number, is_redelivering(p.workflow_id, number) and 1 or 0,
      unpack(redis.call('HMGET', keys.dead_letter(number), unpack(p.fields))) }
  end
end
return rows

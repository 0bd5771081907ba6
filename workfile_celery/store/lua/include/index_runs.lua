-- Adds runs that an earlier release created to the index.
-- p: runs, each {id, labels?, unlabelled?}
--#include labels
for _, run in ipairs(p.runs) do
  local fields = redis.call('HMGET', keys.run(run.id), 'created_us', 'digest', 'parent')
  if fields[1] and not finding.has(run.id, fields[1]) then
    finding.add(run.id, fields[1], fields[2], run.labels, fields[3], run.unlabelled)
  end
end

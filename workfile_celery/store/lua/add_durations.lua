#!lua flags=allow-oom
-- p: amounts (by field of the totals, as text)
for field, amount in pairs(p.amounts) do redis.call('HINCRBY', keys.duration_totals, field, amount) end

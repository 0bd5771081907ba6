#!lua flags=allow-oom
-- p: amounts (as text, by field of the totals, which is `part|outcome|action step|workflow`)
-- Every version of a workflow may name its steps anew, so past a bound new steps share the name `(other)`.
local MOST_FIELDS = 10000

local is_full, names = redis.call('HLEN', keys.duration_totals) >= MOST_FIELDS, {}
for field, amount in pairs(p.amounts) do
  if is_full then
    local part, series = string.match(field, '^([^|]*|)(.*)$')
    -- Each series has a sum.
    names[series] = names[series] or redis.call('HEXISTS', keys.duration_totals, 'us|' .. series) == 1 and series
      or string.gsub(series, ' [^|]*', ' (other)', 1)
    field = part .. names[series]
  end
  redis.call('HINCRBY', keys.duration_totals, field, amount)
end

#!lua flags=allow-oom
-- Drops entries of the index whose runs an earlier release has removed.
-- p: after (an entry, or ''), count
-- Returns the entry to go on after, or '' at the end.
local entries = redis.call('ZRANGEBYLEX', keys.run_index, '(' .. p.after, '+', 'LIMIT', 0, p.count)
for _, entry in ipairs(entries) do
  local number = string.sub(entry, -16)
  if redis.call('ZCOUNT', keys.runs, number, number) == 0 then redis.call('ZREM', keys.run_index, entry) end
end
return #entries == p.count and entries[#entries] or ''

#!lua flags=no-writes
-- p: start, after? (a list), count
-- Returns the lists of the index of runs whose names begin with `start`, skipping over their entries.
local lists, from = {}, p.after and p.after .. '\255' or p.start
while #lists < p.count do
  local entry = redis.call('ZRANGEBYLEX', keys.run_index, '[' .. from, '(' .. p.start .. '\255', 'LIMIT', 0, 1)[1]
  if not entry then break end
  lists[#lists + 1] = string.sub(entry, 1, -17)
  from = lists[#lists] .. '\255'
end
return lists

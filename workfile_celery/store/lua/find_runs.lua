#!lua flags=no-writes
-- Finds the runs that every term has, newest first, by seeking in each term in turn.
-- p: terms, newest, oldest (numbers of runs, as text), count, budget (of seeks)
--    A term is {lists?, sets?}, and has a run if any of these lists of the index or sorted sets of runs does.
-- Returns {the number to go on from, or '' at the end; then the number and the id of each run found}.

local NONE = -1
local oldest, spent = tonumber(p.oldest), 0

local function in_list(list, newest)
  local entry = redis.call('ZREVRANGEBYLEX', keys.run_index, '[' .. list .. string.format('%016d', newest),
    '[' .. list, 'LIMIT', 0, 1)[1]
  return entry and tonumber(string.sub(entry, -16)) or NONE
end

local function in_set(set, newest)
  return tonumber(redis.call('ZREVRANGEBYSCORE', set, int(newest), '-inf', 'WITHSCORES', 'LIMIT', 0, 1)[2]) or NONE
end

-- The term's newest run that is no newer than `newest`. A list is asked again only once its head is passed.
local function seek(term, newest)
  local best, read = NONE, term.lists and in_list or in_set
  for position, source in ipairs(term.lists or term.sets) do
    if not term[position] or term[position] > newest then
      term[position], spent = read(source, newest), spent + 1
    end
    best = math.max(best, term[position])
  end
  spent = spent + #(term.lists or term.sets) / 50
  return best
end

local found, newest = { '' }, tonumber(p.newest)
repeat
  local reached = newest
  for _, term in ipairs(p.terms) do
    reached = seek(term, reached)
    if reached < oldest then return found end
  end
  if reached == newest or #p.terms == 1 then
    local run = redis.call('ZRANGEBYSCORE', keys.runs, int(reached), int(reached), 'LIMIT', 0, 1)[1]
    if run then
      found[#found + 1] = int(reached)
      found[#found + 1] = run
    end
    reached = reached - 1
  end
  newest = reached
until newest < oldest or #found > 2 * p.count or spent >= p.budget
found[1] = newest < oldest and '' or int(newest)
return found

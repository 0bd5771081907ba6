-- The index by which runs are found. An entry is `list .. number`, where the number is the run's `created_us`
-- in 16 digits, so each list is in order of creation. A list is one of:
--   VALUE \t NAME \t    for a label
--   \t @ DIGEST \t      for a plan, by 12 digits of its digest
--   \t # ID \t          for the first 8 characters of an id
-- store/finding.py spells the same. A run's labels are the JSON object in its hash's field `labels`.
local finding = { most_inherited = 64 }

function finding.plan_list(digest) return '\t@' .. string.sub(digest, 8, 19) .. '\t' end

function finding.id_list(run) return '\t#' .. string.sub(run, 1, 8) .. '\t' end

function finding.has(run, created_us)
  return redis.call('ZSCORE', keys.run_index, finding.id_list(run) .. string.format('%016d', created_us))
end

-- With `scored`, each entry follows a score, as ZADD takes them.
function finding.entries(run, created_us, digest, labels, scored)
  local number, entries, count = string.format('%016d', created_us), {}, 0
  local function add(list)
    count = count + (scored and 2 or 1)
    if scored then entries[count - 1] = '0' end
    entries[count] = list .. number
  end
  add(finding.id_list(run))
  add(finding.plan_list(digest))
  for name, held in pairs(labels and cjson.decode(labels) or {}) do
    if type(held) == 'string' then
      add(held .. '\t' .. name .. '\t')
    else
      for _, value in ipairs(held) do add(value .. '\t' .. name .. '\t') end
    end
  end
  return entries
end

-- A child also gets its parent's labels that have one value, except for its own names and the `unlabelled`.
function finding.add(run, created_us, digest, labels, parent, unlabelled)
  local parents = parent and redis.call('HGET', keys.run(parent), 'labels')
  if parents then
    local own, parts = labels and cjson.decode(labels) or {}, { labels and string.sub(labels, 2, -2) or nil }
    for _, name in ipairs(unlabelled or {}) do own[name] = true end
    for name, held in pairs(cjson.decode(parents)) do
      if type(held) == 'string' and not own[name] and #parts < finding.most_inherited then
        parts[#parts + 1] = cjson.encode(name) .. ':' .. cjson.encode(held)
      end
    end
    labels = parts[1] and '{' .. table.concat(parts, ',') .. '}'
  end
  if labels then redis.call('HSET', keys.run(run), 'labels', labels) end
  redis.call('ZADD', keys.run_index, unpack(finding.entries(run, created_us, digest, labels, true)))
end

-- Before the run's hash goes. Returns how many entries it had.
function finding.remove(run)
  local fields = redis.call('HMGET', keys.run(run), 'created_us', 'digest', 'labels')
  if not fields[1] then return 0 end
  return redis.call('ZREM', keys.run_index, unpack(finding.entries(run, fields[1], fields[2], fields[3])))
end

-- Takes the labels of these names from a run. One that is not yet in the index has none.
function finding.drop(run, names)
  local fields = redis.call('HMGET', keys.run(run), 'created_us', 'digest', 'labels')
  if not fields[3] then return end
  local kept = cjson.decode(fields[3])
  for _, name in ipairs(names) do kept[name] = nil end
  finding.remove(run)
  redis.call('HDEL', keys.run(run), 'labels')
  finding.add(run, fields[1], fields[2], next(kept) and cjson.encode(kept))
end

-- Before the run's hash gets its new digest. A run that is not yet in the index joins it whole, later.
function finding.move(run, digest)
  local fields = redis.call('HMGET', keys.run(run), 'created_us', 'digest')
  local number = string.format('%016d', fields[1])
  if redis.call('ZREM', keys.run_index, finding.plan_list(fields[2]) .. number) == 1 then
    redis.call('ZADD', keys.run_index, 0, finding.plan_list(digest) .. number)
  end
end

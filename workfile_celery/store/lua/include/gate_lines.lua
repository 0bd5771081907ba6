-- A line of runs at a gate, which serves each priority in order, and twice as often as the one below it.
-- A line is {key, id}. The runs of priority 0 stand in the sorted set `key`, and others in one for their priority.
-- Once others have waited, a hash has the distance from each priority to its next turn. The nearest goes, and every
-- turn brings the rest nearer, so none starves. store/gate_lines.py reads lines by the same rules.
local gate_lines = {}
do
  local function stride_of(priority) return 2 ^ (10 - priority) end

  local function rank_of(line, priority)
    return priority == 0 and line.key or keys.priority_line(line.id, priority)
  end

  function gate_lines.priority_of(run) return tonumber(redis.call('HGET', keys.run(run), 'priority')) or 0 end

  function gate_lines.anyone_waits(line) return redis.call('EXISTS', line.key, keys.line_turns(line.id)) > 0 end

  -- Runs of one priority go by their `number`.
  function gate_lines.join(line, run, number)
    local priority = gate_lines.priority_of(run)
    redis.call('ZADD', rank_of(line, priority), number, run)
    if priority ~= 0 then redis.call('HSETNX', keys.line_turns(line.id), priority, stride_of(priority)) end
  end

  function gate_lines.leave(line, run)
    local priority, turns = gate_lines.priority_of(run), keys.line_turns(line.id)
    redis.call('ZREM', rank_of(line, priority), run)
    if redis.call('EXISTS', rank_of(line, priority)) == 0 then redis.call('HDEL', turns, priority) end
  end

  -- Returns the run whose turn it is, and what `take_turn` needs.
  function gate_lines.next_in(line)
    local flat = redis.call('HGETALL', keys.line_turns(line.id))
    if not flat[1] then return redis.call('ZRANGE', line.key, 0, 0)[1] end
    local distances, chosen = {}, nil
    for position = 1, #flat, 2 do distances[tonumber(flat[position])] = tonumber(flat[position + 1]) end
    distances[0] = redis.call('EXISTS', line.key) == 1 and (distances[0] or stride_of(0)) or nil
    for priority = 10, -10, -1 do
      if distances[priority] and (not chosen or distances[priority] < distances[chosen]) then chosen = priority end
    end
    return chosen and redis.call('ZRANGE', rank_of(line, chosen), 0, 0)[1], { chosen = chosen, distances = distances }
  end

  function gate_lines.take_turn(line, run, turn)
    if not turn then return redis.call('ZREM', line.key, run) end
    for priority, distance in pairs(turn.distances) do
      redis.call('HSET', keys.line_turns(line.id), priority,
        priority == turn.chosen and stride_of(priority) or distance - turn.distances[turn.chosen])
    end
    gate_lines.leave(line, run)
  end
end

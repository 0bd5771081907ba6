-- Work for the beat at a later time. tick.lua says what each kind means.
local function due_member(kind, subject, detail)
  return kind .. '|' .. subject .. '|' .. (detail or '')
end

local function set_due(at_ms, kind, subject, detail)
  redis.call('ZADD', keys.due, at_ms, due_member(kind, subject, detail))
end

local function clear_due(kind, subject, detail)
  redis.call('ZREM', keys.due, due_member(kind, subject, detail))
end

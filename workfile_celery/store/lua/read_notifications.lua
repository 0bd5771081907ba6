#!lua flags=allow-oom
-- Marks notifications as read, if they are unread in this inbox.
-- p: inbox, ids
-- Returns how many it marked.
--#include notifications
--#include versioning

local marked = 0
for _, id in ipairs(p.ids) do
  local key = keys.notification(id)
  local position = redis.call('HGET', key, 'position')
  if position and not holds_newer(key) and redis.call('ZREM', keys.notify_unread(p.inbox), position) == 1 then
    redis.call('HSET', key, 'read_ms', int(now))
    note_happening(key, 'read')
    marked = marked + 1
  end
end
return marked

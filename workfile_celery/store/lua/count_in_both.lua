#!lua flags=no-writes
-- Counts some of the members that two sorted sets share, going through the one that has fewer left.
-- p: one, other, after (the lower bound on scores), count
-- Returns {how many it found, the next `after` or ''}.
local walked, asked = p.one, p.other
if redis.call('ZCOUNT', asked, p.after, '+inf') < redis.call('ZCOUNT', walked, p.after, '+inf') then
  walked, asked = asked, walked
end
local members = redis.call('ZRANGEBYSCORE', walked, p.after, '+inf', 'LIMIT', 0, p.count)
if not members[1] then return { 0, '' } end
local found = 0
for _, score in ipairs(redis.call('ZMSCORE', asked, unpack(members))) do
  if score then found = found + 1 end
end
return { found, #members == p.count and '(' .. redis.call('ZSCORE', walked, members[#members]) or '' }

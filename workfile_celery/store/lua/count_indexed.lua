#!lua flags=no-writes
-- Returns how many more runs the index has than there are; see include/labels.lua.
return redis.call('ZLEXCOUNT', keys.run_index, '[\t#', '(\t#\255') - redis.call('ZCARD', keys.runs)

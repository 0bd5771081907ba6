#!lua flags=allow-oom
-- Forgets the fleet's archive, and has the beat go over the runs whose removal it had put off.
--#include clock
--#include due

redis.call('UNLINK', keys.archive, keys.archive_retries, keys.archive_lingering)
set_due(now, 'retime', '', '0')

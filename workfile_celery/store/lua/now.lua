#!lua flags=no-writes
-- Returns the time in milliseconds.
--#include clock
return now

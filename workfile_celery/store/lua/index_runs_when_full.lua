#!lua flags=allow-oom
-- For runs on their way to the archive, which is what makes room. See include/index_runs.lua.
--#include index_runs

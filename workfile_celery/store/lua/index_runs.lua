#!lua
-- Refused when Redis is full. See include/index_runs.lua.
--#include index_runs

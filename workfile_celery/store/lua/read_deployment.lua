#!lua flags=no-writes
-- p: w; version? (to read it in place of the active one)
-- Returns the deployment, or nil.
--#include versions
local deployment = read_deployment(p.w)
if deployment and p.version then deployment[6] = read_version(p.w, int(p.version)) end
return deployment

#!lua flags=allow-oom
-- An event from an action. Accepted runs must be able to finish when Redis is full. See include/emit.lua.
--#include emit
return emit()

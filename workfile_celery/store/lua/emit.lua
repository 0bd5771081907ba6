#!lua
-- An event from outside, which is refused when Redis is full. See include/emit.lua.
--#include emit
return emit()

-- Storing a result without the decisions that came with it. go_on.lua defers this.
--#include attempts

return function(run, result)
  store_result(run, result)
  wake(run)
end

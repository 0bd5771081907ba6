-- How much work that others are waiting for one script may do: runs started, attempts called, waits settled.
-- It is one count for the whole script, for a bound on each call would multiply with the loop around it.
-- Whoever finds it spent makes the rest due for the beat.
local allowance = 100

-- How many of `most` pieces of work may still be done.
local function allowed(most) return math.max(0, math.min(most, allowance)) end

local function spend(count) allowance = allowance - count end

-- What handling `count` things of `bytes` in all is to count as.
local function weight(count, bytes) return math.max(count, math.ceil(bytes / 8192)) end

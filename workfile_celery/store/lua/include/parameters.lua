-- The script's named parameters, and the opaque bytes that some of them stand for.
local p = cjson.decode(ARGV[1])

local function data(position) return ARGV[position] end
local function sealed(position) return ARGV[position + 1] end

-- Concatenation alone would round a number to 14 digits.
local function int(number) return string.format('%d', number) end

#!lua flags=no-writes
-- p: numbers, as strings
--#include receipts
return read_receipts(p.numbers)

-- Read on in a hash whose values may be large. prefix, the hash, a cursor.
-- Returns {the next cursor, or 0 at the end; the cursor and the values of each step}.
local cursor, steps = ARGV[3], {}
repeat
  local reply, values = call('HSCAN', ARGV[2], cursor, 'COUNT', 1), {}
  for i = 2, #reply[2], 2 do
    values[i / 2] = reply[2][i]
    charge(#values[i / 2])
  end
  charge(0)
  steps[#steps + 1], cursor = {cursor, values}, reply[1]
until cursor == '0' or not has_budget()
return {cursor, steps}

-- prefix, then due times. Returns for as many as the budget allows whether a delayed job has it.
local found = {}

for i = 2, #ARGV do
  if not has_budget() then break end
  local entry = call('ZRANGEBYSCORE', KEY.delayed, ARGV[i], ARGV[i], 'LIMIT', 0, 1)[1]
  charge(#(entry or ''))
  found[i - 1] = entry and 1 or 0
end
return found

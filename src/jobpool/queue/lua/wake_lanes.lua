-- Have blocked lanes looked at again, since their limit has changed. prefix, queue, allowances.
local queue = ARGV[2]
pass_when_full()
for i = 3, #ARGV do
  local allowance = ARGV[i]
  local blocked = KEY.blocked .. allowance
  if call('LREM', blocked, 1, queue) == 1 then give_turn(allowance, queue) end
  if call('EXISTS', blocked) == 0 then call('ZREM', KEY.limit_timers, allowance) end
end

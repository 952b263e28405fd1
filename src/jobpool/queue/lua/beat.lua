-- prefix, patience, then the workers that are alive.
-- Returns {now, the tickets that each of them holds, workers of any pool that have gone silent}.
local tickets = {}
for i = 3, #ARGV do
  beat(ARGV[i], ARGV[2])
  tickets[i - 2] = call('HKEYS', held_by(ARGV[i]))
  if not tickets[i - 2][1] then call('DEL', prefix .. 'worker:' .. ARGV[i]) end
end
return {now, tickets, call('ZRANGEBYSCORE', own .. 'beats', '-inf', whole(now), 'LIMIT', 0, 2000)}

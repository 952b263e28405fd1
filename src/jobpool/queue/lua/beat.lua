-- prefix, patience, then the workers that are alive.
-- Returns {now, when this server last heard of the first of them, the tickets that each holds,
-- workers of any pool that have gone silent}.
local heard = ARGV[3] and (call('ZSCORE', own .. 'beats', ARGV[3]) or 0) - ARGV[2] or now
local tickets = {}
for i = 3, #ARGV do
  beat(ARGV[i], ARGV[2])
  tickets[i - 2] = call('HKEYS', held_by(ARGV[i]))
  if not tickets[i - 2][1] then call('DEL', prefix .. 'worker:' .. ARGV[i]) end
end
local silent = call('ZRANGEBYSCORE', own .. 'beats', '-inf', whole(now), 'LIMIT', 0, 2000)
return {now, heard, tickets, silent}

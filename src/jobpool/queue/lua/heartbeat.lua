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

-- A heartbeat from before Redis's clock was set back would expire late by the whole step, so it
-- counts from now. A late expiry alone may be a pool's longer `recover_after`, within reason.
local expiry, DOUBTFUL = now + ARGV[2], 3600 * 1000000
local date = utc(ISO .. '+00:00', time[1])
local later = call('ZRANGE', own .. 'beats', '+inf', '(' .. whole(expiry), 'BYSCORE', 'REV',
  'LIMIT', 0, 500, 'WITHSCORES')
for i = 1, #later, 2 do
  local dated = call('HGET', prefix .. 'workers:heartbeat', later[i]) or date
  if dated > date or later[i + 1] - expiry > DOUBTFUL then
    call('ZADD', own .. 'beats', whole(expiry), later[i])
  end
end

local silent = call('ZRANGEBYSCORE', own .. 'beats', '-inf', whole(now), 'LIMIT', 0, 2000)
return {now, heard, tickets, silent}

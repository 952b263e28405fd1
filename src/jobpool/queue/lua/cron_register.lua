-- Record which cron schedules a pool has, and which it has given up.
-- prefix, pool, number of schedules in use, those, then the retired ones.
-- Returns {now, when each of those in use last fired}.
local pool, last_used, firings = ARGV[2], 3 + ARGV[3], {}
local cron = KEY.cron
local CLOCK_STEP = 60000000 -- a smaller step back is waited out, so that no tick fires twice

pass_when_full()
for i = 4, last_used do
  local schedule = ARGV[i]
  call('HSETNX', cron, schedule, whole(now))
  if call('HGET', cron, schedule) - now > CLOCK_STEP then
    call('HSET', cron, schedule, whole(now))
  end
  firings[i - 3] = call('HGET', cron, schedule)
  call('HDEL', KEY.cron_retired, schedule)
  if call('HGET', KEY.cron_pools, schedule) ~= pool then
    call('HSET', KEY.cron_pools, schedule, pool)
  end
end
for i = last_used + 1, #ARGV do call('HSETNX', KEY.cron_retired, ARGV[i], whole(now)) end
return {now, firings}

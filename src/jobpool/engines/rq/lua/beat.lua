-- Renew the leases of living workers.
-- ARGV: prefix, lease in seconds, then each worker
-- Returns {the time in milliseconds, the workers whose leases have lapsed}.
for index = 3, #ARGV do
  -- Removing comes first, since a full Redis refuses a script whose first write may add memory.
  if redis.call('ZREM', leases, ARGV[index]) == 1 then
    redis.call('ZADD', leases, now + ARGV[2], ARGV[index])
  end
end
return {math.floor(now * 1000), redis.call('ZRANGEBYSCORE', leases, '-inf', now)}

-- Renew the leases of living workers.
-- ARGV: prefix, lease in seconds, then each worker
-- Returns the workers whose leases have lapsed.
local lease, steady = tonumber(ARGV[2]), prefix .. 'jobpool:steady'

-- Since when pools have beaten without a gap: an outage, a jump of the clock, an old snapshot.
local since, last = unpack(redis.call('HMGET', steady, 'since', 'last'))
local gap = now - (last or 0)
if gap < 0 or gap >= lease / 2 then since = now end
redis.call('DEL', steady) -- a full Redis refuses a script whose first write may add memory
redis.call('HSET', steady, 'since', since, 'last', now)

if gap < 0 then -- the clock was set back, and these leases would last that much longer
  for _, worker in ipairs(redis.call('ZRANGEBYSCORE', leases, now + lease, '+inf')) do
    redis.call('ZADD', leases, now + lease, worker)
  end
end
for index = 3, #ARGV do redis.call('ZADD', leases, 'XX', now + lease, ARGV[index]) end

-- After a gap every lease has lapsed, and the living need time to renew theirs.
if now - since < lease then return {} end
return redis.call('ZRANGEBYSCORE', leases, '-inf', now)

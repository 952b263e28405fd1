-- Renew the leases of living workers.
-- ARGV: prefix, lease in seconds, then each worker
-- Returns the workers whose leases have lapsed.
local lease, steady = tonumber(ARGV[2]), prefix .. 'jobpool:steady'

-- Since when pools have beaten without a gap. It expires in an outage, and in an old snapshot.
local since = math.min(tonumber(redis.call('GET', steady)) or now, now)
redis.call('DEL', steady) -- a full Redis refuses a script whose first write may add memory
redis.call('SET', steady, since, 'PX', math.ceil(lease * 500))

for index = 3, #ARGV do redis.call('ZADD', leases, 'XX', now + lease, ARGV[index]) end

-- After a gap every lease has lapsed, and the living need time to renew theirs.
if now - since < lease then return {} end
return redis.call('ZRANGEBYSCORE', leases, '-inf', now)

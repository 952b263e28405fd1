-- Renew the leases of living workers, and return the workers whose leases have expired.
-- ARGV: prefix, lease in seconds, then each worker
local lease = tonumber(ARGV[2])

pass_when_full()
for index = 3, #ARGV do call('ZADD', leases, 'XX', second + lease, ARGV[index]) end
return expired_leases(leases, second, lease)

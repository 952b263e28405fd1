-- The workers whose leases have expired, of a sorted set that heartbeats renew. Times are in any
-- one unit.
--
-- After an outage, a step of Redis's clock or a restart from an old snapshot, every lease looks
-- expired. So none counts until pools have sent heartbeats without a gap for a whole lease.
local function expired_leases(leases, moment, lease)
  local since, last = unpack(call('HMGET', KEY.steady, 'since', 'last'))
  local gap = moment - (last or 0)
  if gap < 0 or gap >= lease / 2 then since = moment end
  call('HSET', KEY.steady, 'since', since, 'last', moment)

  if gap < 0 or not last then -- the clock was set back, and these would last that much longer
    for _, worker in ipairs(call('ZRANGEBYSCORE', leases, moment + lease, '+inf')) do
      call('ZADD', leases, moment + lease, worker)
    end
  end
  if moment - since < lease then return {} end
  return call('ZRANGEBYSCORE', leases, '-inf', moment, 'LIMIT', 0, 2000)
end

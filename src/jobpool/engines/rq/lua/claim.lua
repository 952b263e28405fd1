-- Move the first waiting job under a worker's name. After a lost reply it gives the same job again.
-- ARGV: prefix, worker, lease in seconds, prefix of job keys, then each queue's key
-- Returns {queue key, job id, doom}, {} if none waits, or 0 during `rq suspend`.
local worker, lease, job_prefix = ARGV[2], ARGV[3], ARGV[4]

local earlier = redis.call('HGET', held, worker)
if earlier then
  local claim = cjson.decode(earlier)
  return {claim.queue, claim.id, claim.doom}
end
if redis.call('EXISTS', prefix .. 'suspended') == 1 then return 0 end

for index = 5, #ARGV do
  local queue = ARGV[index]
  local id = redis.call('LINDEX', queue, 0)
  if id then
    local job = job_prefix .. id
    local was = redis.call('HMGET', job, 'started_at', 'jobpool_deaths', 'jobpool_doom')
    local claim = {
      queue = queue, id = id, job = job,
      started_at = was[1] or '', deaths = tonumber(was[2]) or 0, doom = was[3] or '',
    }
    -- First the write that a full Redis refuses, since RQ could not start the job then.
    redis.call('HSET', held, worker, cjson.encode(claim))
    redis.call('LPOP', queue)
    redis.call('ZADD', leases, now + lease, worker)
    -- They travel in the claim, so a retry or a requeue by RQ starts with a clean record.
    redis.call('HDEL', job, 'jobpool_deaths', 'jobpool_doom')
    return {queue, id, claim.doom}
  end
end
return {}

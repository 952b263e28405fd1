-- Move the first waiting job under a worker's name. After a lost reply it gives the same job again.
-- ARGV: prefix, worker, when this was sent, lease in seconds, prefixes of job keys and of queue keys,
-- then each queue's key
-- Returns {queue key, job id, a failure to record in place of a run, deaths so far}, 0 if all is
-- paused or suspended, or if no job waits {{the keys of the paused queues}}.
local worker, sent, lease, job_prefix, queue_prefix = unpack(ARGV, 2, 6)

local earlier = call('HGET', held, worker)
if earlier then
  local claim = cjson.decode(earlier)
  raise_fence(claim, worker, sent)
  return {claim.queue, claim.id, claim.doom, claim.deaths}
end
local suspended, skipped = prefix .. 'suspended', {}
local any_pause = call('EXISTS', suspended, KEY.paused) > 0
if any_pause and (call('EXISTS', suspended) == 1 or call('HGET', KEY.paused, '')) then return 0 end

for index = 7, #ARGV do
  local queue = ARGV[index]
  local paused = any_pause and call('HGET', KEY.paused, string.sub(queue, #queue_prefix + 1))
  if paused then skipped[#skipped + 1] = queue end
  local id = not paused and call('LINDEX', queue, 0)
  if id then
    local job = job_prefix .. id
    local was = call('HMGET', job, 'started_at', 'jobpool_deaths', 'jobpool_doom')
    local claim = {
      queue = queue, id = id, job = job, fence = sent,
      started_at = was[1] or '', deaths = tonumber(was[2]) or 0, doom = was[3] or '',
    }
    -- First the write that a full Redis refuses, since RQ could not start the job then.
    call('HSET', held, worker, cjson.encode(claim))
    call('LPOP', queue)
    call('ZADD', leases, second + lease, worker)
    -- They travel in the claim, so a retry or a requeue by RQ starts with a clean record.
    call('HDEL', job, 'jobpool_deaths', 'jobpool_doom')
    return {queue, id, claim.doom, claim.deaths}
  end
end
return {skipped}

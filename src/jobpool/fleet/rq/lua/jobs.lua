-- Changing one job as RQ would. One that its rate limits count is left alone: only RQ keeps those.
local function job_key(id) return prefix .. 'job:' .. id end

local function is_limited(id) return call('HGET', job_key(id), 'rate_limit_key') end

local function enqueue(id, queue)
  local job, key = job_key(id), prefix .. 'queue:' .. queue
  local stamp = utc('%04d-%02d-%02dT%02d:%02d:%02d', time[1]) .. string.format('.%06dZ', time[2])
  call('SADD', prefix .. 'queues', key)
  call('RPUSH', key, id)
  call('HSET', job, 'status', 'queued', 'origin', queue, 'enqueued_at', stamp, 'started_at', '',
    'ended_at', '')
  call('HDEL', job, 'exc_info')
  local ttl = tonumber(call('HGET', job, 'ttl')) or 0
  if ttl > 0 then call('EXPIRE', job, ttl) else call('PERSIST', job) end
end

local function cancel(id, queue)
  call('HSET', job_key(id), 'status', 'canceled')
  call('ZADD', prefix .. 'canceled:' .. queue, time[1], id)
end

local function delete(id)
  local job = job_key(id)
  call('DEL', job, job .. ':dependents', job .. ':dependencies', prefix .. 'results:' .. id)
end

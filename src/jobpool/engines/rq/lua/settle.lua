-- End a worker's claim, and put the job back at the head of its queue unless RQ saw it through.
-- ARGV: prefix, worker, why, death, doom
--   why    'done' (RQ has had the job), 'unsure' (it may not have), 'dead' or 'silent'
--   death  how the worker died under the job, or '' if that is not to count as a delivery
--   doom   a failure for the next worker to record in place of running the job, or ''
-- Returns {job id, 'back' | 'doomed' | 'failed'}, or {} if there was nothing to put right.
local worker, why, death, doom = ARGV[2], ARGV[3], ARGV[4], ARGV[5]
local DELIVERIES, FAILURE_TTL = 3, 365 * 86400

local function unregister()
  local key = prefix .. 'worker:' .. worker
  local record = redis.call('HMGET', key, 'queues', 'death')
  if record[2] then return end
  redis.call('DEL', key)
  redis.call('SREM', prefix .. 'workers', key)
  for queue in string.gmatch(record[1] or '', '[^,]+') do
    redis.call('SREM', prefix .. 'workers:' .. queue, key)
  end
end

local function forget_executions(id, origin)
  local started, executions = prefix .. 'wip:' .. origin, prefix .. 'executions:' .. id
  redis.call('ZREM', started, id) -- RQ 1 lists the job itself
  for _, execution in ipairs(redis.call('ZRANGE', executions, 0, -1)) do
    redis.call('ZREM', started, id .. ':' .. execution)
    redis.call('DEL', prefix .. 'execution:' .. id .. ':' .. execution)
  end
  redis.call('DEL', executions)
end

if why == 'silent' and (tonumber(redis.call('ZSCORE', leases, worker)) or now) >= now then
  return {}
end
if why == 'dead' then unregister() end
local entry = redis.call('HGET', held, worker)
if not entry then return {} end

local claim = cjson.decode(entry)
local status, started_at, origin =
  unpack(redis.call('HMGET', claim.job, 'status', 'started_at', 'origin'))
redis.call('HDEL', held, worker)
redis.call('ZREM', leases, worker)

local unbegun = why ~= 'done' and (started_at or '') == claim.started_at and status ~= 'canceled'
if not origin or not (unbegun or lacks_outcome(claim, worker)) then return {} end
forget_executions(claim.id, origin)

if claim.doom ~= '' and death ~= '' then
  -- No worker survives even recording its failure.
  redis.call('HSET', claim.job, 'status', 'failed', 'exc_info', claim.doom)
  redis.call('ZADD', prefix .. 'failed:' .. origin, math.floor(now) + FAILURE_TTL, claim.id)
  return {claim.id, 'failed'}
end
local deaths = claim.deaths + (death ~= '' and 1 or 0)
if doom == '' then doom = claim.doom end
if doom == '' and deaths >= DELIVERIES then
  doom = 'WorkerLost: delivered ' .. deaths .. ' times, and the last worker ' .. death
end
redis.call('HSET', claim.job, 'status', 'queued', 'jobpool_deaths', deaths, 'jobpool_doom', doom)
redis.call('HDEL', claim.job, 'worker_name')
redis.call('LPUSH', claim.queue, claim.id)
return {claim.id, doom == '' and 'back' or 'doomed'}

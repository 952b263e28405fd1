-- End a worker's claim, and put the job back at the head of its queue unless RQ saw it through.
-- ARGV: prefix, worker, why, death, failure, most deliveries, when this was sent
--   why    'done' (RQ has had the job), 'unsure' (it may not have), 'postponed' (it has not, and
--          the job goes to the tail), 'dead' or 'silent'
--   death  how the worker died under the job, or '' if that is not to count as a delivery
--   failure  one for the next worker to record in place of running the job, or ''
-- Returns {job id, 'back' | 'to fail' | 'failed'}, or {} if there was nothing to put right.
local worker, why, death, failure = ARGV[2], ARGV[3], ARGV[4], ARGV[5]
local FAILURE_TTL = 365 * 86400

local function unregister()
  local key = prefix .. 'worker:' .. worker
  local record = call('HMGET', key, 'queues', 'death')
  if record[2] then return end
  call('DEL', key)
  call('SREM', prefix .. 'workers', key)
  for queue in string.gmatch(record[1] or '', '[^,]+') do
    call('SREM', prefix .. 'workers:' .. queue, key)
  end
end

local function forget_executions(id, origin)
  local started, executions = prefix .. 'wip:' .. origin, prefix .. 'executions:' .. id
  call('ZREM', started, id) -- RQ 1 lists the job itself
  for _, execution in ipairs(call('ZRANGE', executions, 0, -1)) do
    call('ZREM', started, id .. ':' .. execution)
    call('DEL', prefix .. 'execution:' .. id .. ':' .. execution)
  end
  call('DEL', executions)
end

if why == 'silent' and (tonumber(call('ZSCORE', leases, worker)) or second) >= second then
  return {}
end
if why == 'dead' then unregister() end
local entry = call('HGET', held, worker)
if not entry then return {} end

local claim = cjson.decode(entry)
local from_worker = why ~= 'dead' and why ~= 'silent'
if from_worker and is_fenced_off(claim, ARGV[7]) then return {} end -- meant for an earlier claim
local status, started_at, origin =
  unpack(call('HMGET', claim.job, 'status', 'started_at', 'origin'))
call('HDEL', held, worker)
call('ZREM', leases, worker)

local unbegun = why ~= 'done' and (started_at or '') == claim.started_at and status ~= 'canceled'
if not origin or not (unbegun or lacks_outcome(claim, worker)) then return {} end
forget_executions(claim.id, origin)

if claim.doom ~= '' and death ~= '' then
  -- No worker survives even recording its failure.
  call('HSET', claim.job, 'status', 'failed', 'exc_info', claim.doom)
  call('ZADD', prefix .. 'failed:' .. origin, math.floor(second) + FAILURE_TTL, claim.id)
  return {claim.id, 'failed'}
end
local deaths = claim.deaths + (death ~= '' and 1 or 0)
if failure == '' then failure = claim.doom end
if failure == '' and deaths >= tonumber(ARGV[6]) then
  failure = 'WorkerLost: delivered ' .. deaths .. ' times, and the last worker ' .. death
end
call('HSET', claim.job, 'status', 'queued', 'jobpool_deaths', deaths, 'jobpool_doom', failure)
call('HDEL', claim.job, 'worker_name')
call(why == 'postponed' and 'RPUSH' or 'LPUSH', claim.queue, claim.id)
return {claim.id, failure == '' and 'back' or 'to fail'}

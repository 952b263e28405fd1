-- ARGV[1] is RQ's key prefix. RQ has no place for a job between its queue and its bookkeeping.
local prefix = ARGV[1]
local held = prefix .. 'jobpool:held'     -- worker name: its claim, as JSON
local leases = prefix .. 'jobpool:leases' -- worker name: when its claim lapses without a beat

local clock = redis.call('TIME')
local now = clock[1] + clock[2] / 1e6

-- Whether a worker began the job of this claim, and RQ has recorded no outcome for that run.
local function lacks_outcome(claim, worker)
  local status, runner, origin =
    unpack(redis.call('HMGET', claim.job, 'status', 'worker_name', 'origin'))
  if not origin or runner ~= worker then return false end
  -- RQ marks a retry as scheduled in one request, and schedules it in the next.
  return status == 'started'
    or status == 'scheduled' and not redis.call('ZSCORE', prefix .. 'scheduled:' .. origin, claim.id)
end

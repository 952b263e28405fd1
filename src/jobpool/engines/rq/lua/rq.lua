-- The prefix is RQ's here. RQ has no place for a job between its queue and its bookkeeping.
local held = prefix .. 'jobpool:held'     -- worker name: its claim, as JSON
local leases = prefix .. 'jobpool:leases' -- worker name: when its claim expires without a heartbeat
local second = now / 1e6

-- Whether a worker began the job of this claim, and RQ has recorded no outcome for that run.
local function lacks_outcome(claim, worker)
  local status, runner, origin =
    unpack(call('HMGET', claim.job, 'status', 'worker_name', 'origin'))
  if not origin or runner ~= worker then return false end
  -- RQ marks a retry as scheduled in one request, and schedules it in the next.
  return status == 'started'
    or status == 'scheduled' and not call('ZSCORE', prefix .. 'scheduled:' .. origin, claim.id)
end

-- A claim's fence is a time on its worker's clock, as text, which cjson does not round. What the
-- worker sent before then is refused, however late it arrives.
local function is_fenced_off(claim, sent) return tonumber(sent) < (tonumber(claim.fence) or 0) end

local function raise_fence(claim, worker, sent)
  if is_fenced_off(claim, sent) then return end
  claim.fence = sent
  call('HSET', held, worker, cjson.encode(claim))
end

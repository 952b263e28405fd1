-- What an allowance permits at this moment, under a limit {count, period, running}; 0 is no limit.
--
-- `holders` has the claims that run under it, and `starts` the times of its last claims. A rest is
-- only a time among the expiries.

-- What keeps its next job from starting, "running", "rate", "rest" or "clock", and until when.
local function obstacle(allowance, limit)
  if limit.running > 0 and call('SCARD', KEY.holders .. allowance) >= limit.running then
    return 'running'
  end
  local rest = tonumber(call('ZSCORE', KEY.limit_expiries, KEY.rest .. allowance)) or 0
  local start = limit.count > 0 and call('LINDEX', KEY.starts .. allowance, whole(-limit.count))
  if start and tonumber(start) > now then return 'clock' end -- which has been set back
  local renewed = start and start + limit.period + 1 or 0
  if rest > now or renewed > now then
    return rest > renewed and 'rest' or 'rate', math.max(rest, renewed)
  end
end

-- The most jobs that could start now, of so many.
local function headroom(allowance, limit, jobs)
  if obstacle(allowance, limit) then return 0 end
  if limit.count > 0 then jobs = math.min(jobs, limit.count) end
  if limit.running == 0 then return jobs end
  return math.min(jobs, limit.running - call('SCARD', KEY.holders .. allowance))
end

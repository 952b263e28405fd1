-- What an allowance permits at this moment, under a limit {count, period, running}; 0 is no limit.
--
-- `holders` has the claims that run under it, and `starts` the times of its last claims. A rest is
-- only a time among the expiries.

-- What keeps its next job from starting, "running", "rate", "rest" or "clock", and until when.
-- If nothing does, the other values are since when its rate has let one start (or 0), and how many
-- of its jobs run, where that is limited.
local function obstacle(allowance, limit)
  local running = limit.running > 0 and call('SCARD', KEY.holders .. allowance)
  if running and running >= limit.running then return 'running' end
  local rest = tonumber(call('ZSCORE', KEY.limit_expiries, KEY.rest .. allowance)) or 0
  local start = limit.count > 0 and call('LINDEX', KEY.starts .. allowance, whole(-limit.count))
  if start and tonumber(start) > now then return 'clock' end -- which has been set back
  local renewed = start and start + limit.period + 1 or 0
  if rest > now or renewed > now then
    return rest > renewed and 'rest' or 'rate', math.max(rest, renewed)
  end
  return nil, renewed, running
end

-- The most jobs that could start now, of so many, and since when the rate has let them.
local function headroom(allowance, limit, jobs)
  local why, since, running = obstacle(allowance, limit)
  if why then return 0 end
  if limit.count > 0 then jobs = math.min(jobs, limit.count) end
  return running and math.min(jobs, limit.running - running) or jobs, since
end

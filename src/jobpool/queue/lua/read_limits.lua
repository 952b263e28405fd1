-- Reading what limits hold back, by the definitions that pools have published.
-- prefix, what to read, then its own arguments.
local read, definitions = {}, {}
local UNKNOWN = {count = 0, period = 0, running = 0}

local function limit_of(allowance)
  local name = string.match(allowance, '^[^/]*')
  if not definitions[name] then
    local json = call('HGET', KEY.limits, name)
    definitions[name] = json and cjson.decode(json) or UNKNOWN
  end
  return definitions[name]
end

local function waits_for(allowance) return obstacle(allowance, limit_of(allowance)) or '' end

-- Returns {jobs of the queue's lanes that could start now, for how long the first could have}.
-- Its wait for a rate is left out, or the autoscaler would see a backlog in every period.
-- Each lane past the first hundred counts as one job.
function read.ready(queue)
  local turns, jobs, oldest = KEY.turns .. queue, 0, 0
  for i = 0, 99 do
    local allowance = call('LINDEX', turns, i)
    if not allowance then return {jobs, oldest} end
    allowance = allowance_in_turn(allowance)
    local lane, limit = KEY.parked .. lane_of(allowance, queue), limit_of(allowance)
    local ready, since = headroom(allowance, limit, limit == UNKNOWN and 1 or call('LLEN', lane))
    if ready > 0 and jobs == 0 then
      local due = string.match(call('LINDEX', lane, 0) or '', '"at":(%d+)}}$', -32)
      since = math.max(since, due or 0)
      oldest = since > 0 and math.max(now - since, 1) or 0
    end
    jobs = jobs + ready
  end
  return {jobs + call('LLEN', turns) - 100, oldest}
end

-- Returns what each of these allowances waits for.
function read.obstacles(...)
  local found = {}
  for i, allowance in ipairs({...}) do found[i] = waits_for(allowance) end
  return found
end

-- Returns {the allowance of a parked run that has a record, what it waits for}, or nothing.
function read.run(run)
  local allowance = read_lane(call('HGET', KEY.parked_runs, run) or '')
  return allowance and {allowance, waits_for(allowance)}
end

-- One page of the jobs of these lanes, from a position in the first. Returns for each lane that it
-- has reached {what it waits for, whether it has more, the position of its first job, jobs}.
function read.jobs(queue, start, ...)
  local pages = {}
  for i, allowance in ipairs({...}) do
    local lane, jobs, job = lane_of(allowance, queue), {}, nil
    local claimed = claimed_from(lane)
    local index = i == 1 and math.max(start - claimed, 0) or 0
    charge(0)
    repeat
      job = read_item(KEY.parked .. lane, index + #jobs)
      jobs[#jobs + 1] = job or nil
    until not (job and has_budget())
    pages[i] = {waits_for(allowance), job and 1 or 0, claimed + index, jobs}
    if not has_budget() then break end
  end
  return pages
end

return read[ARGV[2]](unpack(ARGV, 3))

-- Jobs that have a limit wait outside their queues, parked in lanes.
--
-- An allowance, such as `partner/tenant=acme`, is a limit with one of its keys. A lane is the list
-- of an allowance's jobs for one queue. A lane that has jobs is in exactly one of two lists: its
-- queue's `turns`, at which idle workers wait, or its allowance's `blocked`.
local SERVED = '*' -- goes before the allowance in `turns` whose job was the last to start

local function lane_of(allowance, queue) return allowance .. ':' .. queue end

local function allowance_in_turn(entry) return (string.gsub(entry, '^%' .. SERVED, '')) end

local function read_lane(lane) return string.match(lane, '^([^:]*):(.*)$') end

-- Names all the lanes of one limit for one queue.
local function backlog_of(allowance, queue)
  return string.match(allowance, '^[^/]*') .. ':' .. queue
end

-- The allowance that its producer has written into a job, if any.
local function stated_allowance(job)
  local at = string.find(job, '"limit":"', -1500, true)
  return at and string.match(job, '"limit":"([%w_.~%%=/-]+)","at":%d+}}$', at)
end

-- A job's position in its lane counts those that were claimed before it, and so stays the same.
local function claimed_from(lane)
  return math.max(tonumber(call('HGET', KEY.lane_claims, lane)) or 0, 0)
end

-- Keep the counts in step with a lane that has grown or shrunk by one job, to this length.
local function recount(allowance, queue, length, change)
  local backlog = backlog_of(allowance, queue)
  if length > 0 then
    call('ZADD', KEY.lanes .. backlog, whole(length), allowance)
  else
    call('ZREM', KEY.lanes .. backlog, allowance)
    call('HDEL', KEY.lane_claims, lane_of(allowance, queue))
  end
  if call('HINCRBY', KEY.parked_counts, backlog, whole(change)) <= 0 then
    call('HDEL', KEY.parked_counts, backlog)
    call('DEL', KEY.blocked_by .. backlog)
  end
end

-- Quickly, whether a job is bare but for its limit.
local function has_only_limit(job)
  local _, stop = string.find(job, '"jobpool":{"run":"', -200, true)
  return stop and string.find(job, '^%x+","limit":"[^"]*","at":%d+}}$', stop + 1)
end

-- The run of a job that has a unique id or a record.
local function tracked_run(job)
  if has_only_limit(job) then return end
  local run, id, keep = meta_of(job)
  return (id ~= '' or keep > 0) and run
end

local function give_turn(allowance, queue)
  if call('RPUSH', KEY.turns .. queue, allowance) == 1 then note_arrival(queue) end
end

local function park(allowance, queue, job, in_front)
  local lane, run = lane_of(allowance, queue), tracked_run(job)
  local length = call(in_front and 'LPUSH' or 'RPUSH', KEY.parked .. lane, job)
  if length == 1 then give_turn(allowance, queue) end
  if in_front and length > 1 then call('HINCRBY', KEY.lane_claims, lane, '-1') end
  recount(allowance, queue, length, 1)
  if run then call('HSET', KEY.parked_runs, run, lane) end
end

-- A job has been taken out of its lane. Returns how many are left there, and its `tracked_run`.
local function unparked(allowance, queue, job, is_bare)
  local left = call('LLEN', KEY.parked .. lane_of(allowance, queue))
  local run = not is_bare and tracked_run(job)
  recount(allowance, queue, left, -1)
  if run then call('HDEL', KEY.parked_runs, run) end
  return left, run
end

-- Jobs have been taken out of a lane before their turn.
local function cancelled_in_lane(lane, jobs)
  local allowance, queue = read_lane(lane)
  for _, job in ipairs(jobs) do unparked(allowance, queue, job) end
  if call('EXISTS', KEY.parked .. lane) == 1 then return end
  local turns, blocked = KEY.turns .. queue, KEY.blocked .. allowance
  if call('LREM', blocked, 1, queue) == 0 and call('LREM', turns, -1, allowance) == 0 then
    call('LREM', turns, 1, SERVED .. allowance)
  end
  if call('EXISTS', blocked) == 0 then call('ZREM', KEY.limit_timers, allowance) end
end

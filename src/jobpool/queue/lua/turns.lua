-- A claim's part in limits: parking other producers' jobs, and serving a queue's lanes in turn.
--
-- The claiming worker's rules decide which limit a job has, whatever its producer took it to have.
local LONGEST_KEY = 100 -- bytes; limit.py makes the same keys
local TRIMMED = 16 -- starts that no longer count are removed so many at a time
local KEPT_FOR_WAITING = 1000000 -- so long after a wait for the rate, its end can still be read

local function read_rule(line)
  local start, count, period, running, per, position, default =
    string.match(line, '^[^\t]*\t(%S*)\t(%d+)\t(%d+)\t(%d+)\t([^\t]*)\t(%d+)\t(.*)$')
  return {line = line, start = start, count = tonumber(count), period = tonumber(period),
    running = tonumber(running), per = per, position = tonumber(position), default = default}
end

local function number_as_text(number, job)
  if number % 1 ~= 0 then return string.format('%.17g', number) end
  if math.abs(number) >= 2 ^ 53 then -- cjson has rounded it
    for digits in string.gmatch(job, '%-?%d+') do
      if tonumber(digits) == number then return digits end
    end
  end
  return string.format('%.0f', number)
end

local function escape(byte) return string.format('%%%02X', string.byte(byte)) end

local function allowance_under(rule, job)
  if rule.per == '' then return rule.start end
  local value, key = argument_of(job, rule.position, rule.per), ''
  if value == nil then return rule.start .. rule.default end
  if type(value) == 'number' then
    key = number_as_text(value, job)
  elseif type(value) ~= 'table' then
    key = value == cjson.null and 'null' or tostring(value)
  end
  if #key > LONGEST_KEY then key = string.sub(key, 1, LONGEST_KEY - 40) .. redis.sha1hex(key) end
  return rule.start .. string.gsub(key, '[^0-9A-Za-z_.~-]', escape)
end

local function is_under(rule, allowance)
  return (rule.per == '' and allowance or string.sub(allowance, 1, #rule.start)) == rule.start
end

local function park_by_rule(queue, job, line)
  park(allowance_under(read_rule(line), job), queue, job)
end

-- Take a lane out of the turns if its next job must wait. Returns whether it must, and if not, how
-- many of its jobs run, where that is limited.
local function blocks(allowance, queue, rule, was_served)
  local why, due, running = obstacle(allowance, rule)
  if not why then return false, running end
  if why == 'clock' then -- no start can have been later than now
    due = now + rule.period
    call('DEL', KEY.starts .. allowance)
    call('ZREM', KEY.limit_expiries, KEY.starts .. allowance)
    call('ZADD', KEY.limit_expiries, 'GT', whole(due), KEY.rest .. allowance)
  elseif why == 'rate' then
    call('ZADD', KEY.limit_expiries, 'GT', whole(due + KEPT_FOR_WAITING), KEY.starts .. allowance)
  end
  call(was_served and 'RPUSH' or 'LPUSH', KEY.blocked .. allowance, queue)
  call('SADD', KEY.blocked_by .. backlog_of(allowance, queue), rule.line)
  if due then set_timer(allowance, due) else call('ZREM', KEY.limit_timers, allowance) end
  return true
end

-- Returns whether the rate may be used up now.
local function take_slot(allowance, rule, worker, ticket)
  local start = whole(now)
  call('HSET', KEY.slots .. worker, ticket, allowance .. ' ' .. start)
  call('SADD', KEY.holders .. allowance, worker .. '\0' .. ticket)
  if rule.count == 0 then return false end
  local starts = KEY.starts .. allowance
  local length = call('RPUSH', starts, start)
  if length % TRIMMED == 0 and call('LINDEX', starts, TRIMMED - 1) + rule.period < now then
    call('LTRIM', starts, TRIMMED, -1)
  end
  call('ZADD', KEY.limit_expiries, whole(now + rule.period + 1), starts)
  return length >= rule.count
end

-- The lane that was served last stays in front until now, so that those that have come since are
-- served before it.
local function next_in_turn(turns)
  local allowance = call('LPOP', turns)
  if not allowance or string.sub(allowance, 1, 1) ~= SERVED then return allowance or nil end
  allowance = string.sub(allowance, 2)
  local other = call('LPOP', turns)
  if other then call('RPUSH', turns, allowance) end
  return other or allowance
end

local function leave_lane(allowance, queue, job, is_bare)
  local lane = lane_of(allowance, queue)
  call('LPOP', KEY.parked .. lane)
  local left, run = unparked(allowance, queue, job, is_bare)
  if left > 0 then call('HINCRBY', KEY.lane_claims, lane, '1') end
  return left, run
end

-- Claim a lane's first job, unless its limit blocks the lane. Returns it and its `tracked_run`.
local function serve(allowance, queue, rule, job, is_bare, claim)
  local is_blocked, running, may_be_used_up
  if rule then is_blocked, running = blocks(allowance, queue, rule) end
  if is_blocked then return end
  claim.hold(job)
  if rule then
    may_be_used_up = take_slot(allowance, rule, claim.worker, claim.ticket)
      or running and running + 1 == rule.running
  end
  local left, run = leave_lane(allowance, queue, job, is_bare)
  if left > 0 and not (may_be_used_up and blocks(allowance, queue, rule, true)) then
    call('LPUSH', KEY.turns .. queue, SERVED .. allowance)
  end
  return job, run
end

-- Claim the first job of the first lane that its limit lets go on. `claim` has the claim's worker
-- and ticket and its functions: hold(job), is_cancelled(job, bare) and may_pass(job), which
-- charges for a job that is passed over. Returns the job, if there is one, and its `tracked_run`.
local function take(queue, claim)
  local turns = KEY.turns .. queue
  for allowance in next_in_turn, turns do
    local job = call('LINDEX', KEY.parked .. lane_of(allowance, queue), '0')
    local line = job and rule_of(job)
    local rule, is_bare = line and read_rule(line), job and has_only_limit(job)
    local is_dropped = job and claim.is_cancelled(job, is_bare)
    if not job then -- somebody has deleted the lane
      local lost = call('ZSCORE', KEY.lanes .. backlog_of(allowance, queue), allowance)
      recount(allowance, queue, 0, 0 - (lost or 0))
    elseif is_dropped or rule and not is_under(rule, allowance) then
      if not is_dropped then park_by_rule(queue, job, line) end
      if leave_lane(allowance, queue, job) > 0 then call('LPUSH', turns, allowance) end
      if is_dropped then dropped(job) end
    else
      local claimed, run = serve(allowance, queue, rule, job, is_bare, claim)
      if claimed then return claimed, run end
    end
    if not claim.may_pass(job or '') then return end
  end
end

return {park_by_rule = park_by_rule, take = take, free_slot = free_slot}

-- A claim's part in limits: parking other producers' jobs, and serving a queue's lanes in turn.
--
-- The claiming worker's rules decide which limit a job has, whatever its producer took it to have.
local LONGEST_KEY = 100 -- bytes; limit.py makes the same keys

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

local function park_by_rule(queue, job, line) park(allowance_under(read_rule(line), job), queue, job) end

-- Take a lane out of the turns if its next job must wait. Returns whether it must.
local function blocks(allowance, queue, rule, was_served)
  local why, due = obstacle(allowance, rule)
  if not why then return false end
  if why == 'clock' then -- no start can have been later than now
    due = now + rule.period
    call('DEL', KEY.starts .. allowance)
    call('ZREM', KEY.limit_expiries, KEY.starts .. allowance)
    call('ZADD', KEY.limit_expiries, whole(due), KEY.rest .. allowance)
  end
  call(was_served and 'RPUSH' or 'LPUSH', KEY.blocked .. allowance, queue)
  call('SADD', KEY.blocked_by .. backlog_of(allowance, queue), rule.line)
  if due then set_timer(allowance, due) else call('ZREM', KEY.limit_timers, allowance) end
  return true
end

local function take_slot(allowance, rule, worker, ticket)
  call('HSET', KEY.slots .. worker, ticket, allowance)
  call('SADD', KEY.holders .. allowance, worker .. '\0' .. ticket)
  if rule.count == 0 then return end
  local starts = KEY.starts .. allowance
  if call('RPUSH', starts, whole(now)) > 1 and call('LINDEX', starts, '0') + rule.period < now then
    call('LPOP', starts)
  end
  call('ZADD', KEY.limit_expiries, whole(now + rule.period + 1), starts)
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

local function leave_lane(allowance, queue, job)
  call('LPOP', KEY.parked .. lane_of(allowance, queue))
  return unparked(allowance, queue, job)
end

-- Claim the first job of the first lane that its limit lets go on. `claim` has the claim's worker
-- and ticket and its functions: hold(job), is_cancelled(job, bare) and may_pass(job), which
-- charges for a job that is passed over. Returns the job, if there is one, and its `tracked_run`.
local function take(queue, claim)
  local turns = KEY.turns .. queue
  for allowance in next_in_turn, turns do
    local job = call('LINDEX', KEY.parked .. lane_of(allowance, queue), '0')
    local line = job and rule_of(job)
    local rule = line and read_rule(line)
    local is_dropped = job and claim.is_cancelled(job, has_only_limit(job))
    if not job then -- somebody has deleted the lane
      local lost = call('ZSCORE', KEY.lanes .. backlog_of(allowance, queue), allowance)
      recount(allowance, queue, 0, 0 - (lost or 0))
    elseif is_dropped or rule and not is_under(rule, allowance) then
      if not is_dropped then park_by_rule(queue, job, line) end
      if leave_lane(allowance, queue, job) > 0 then call('LPUSH', turns, allowance) end
      if is_dropped then dropped(job) end
    elseif not (rule and blocks(allowance, queue, rule)) then
      claim.hold(job)
      if rule then take_slot(allowance, rule, claim.worker, claim.ticket) end
      local left, run = leave_lane(allowance, queue, job)
      if left > 0 and not (rule and blocks(allowance, queue, rule, true)) then
        call('LPUSH', turns, SERVED .. allowance)
      end
      return job, run
    end
    if not claim.may_pass(job or '') then return end
  end
end

return {park_by_rule = park_by_rule, take = take}

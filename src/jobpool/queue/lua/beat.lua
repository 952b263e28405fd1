-- Celery's beat, for one app. prefix, app, holder, term, step, then the step's own arguments.
--
-- A lease is "term holder time". Each new leader has a higher term, and every step but `take`
-- returns false, having changed nothing, once there is a higher term than the caller's. A lower one
-- means that Redis has lost data, and the leader goes on.
local app, holder, term = ARGV[2], ARGV[3], tonumber(ARGV[4])
local runs, requests, steps = KEY.beat_runs .. app, KEY.beat_requests .. app, {}

local lease = call('HGET', KEY.beat_leases, app) or ''
local stored_term = tonumber(string.match(lease, '^%d+')) or 0

local function write_lease(name)
  call('HSET', KEY.beat_leases, app, whole(term) .. ' ' .. name .. ' ' .. whole(now))
end

-- Become the leader, unless the lease has changed since the caller judged it. Returns the term.
function steps.take(judged)
  if lease ~= judged then return false end
  term = math.max(stored_term + 1, now)
  write_lease(holder)
  return term
end

-- Returns the oldest request to send an entry at once, or ''.
function steps.renew()
  write_lease(holder)
  return call('LINDEX', requests, 0) or ''
end

function steps.release()
  write_lease('-')
  return 1
end

local function push(...)
  local lists_and_messages = {...}
  for i = 1, #lists_and_messages, 2 do call('LPUSH', unpack(lists_and_messages, i, i + 1)) end
end

-- Send a tick's messages and record that, both or neither. A repeat sends nothing.
function steps.tick(name, run, ...)
  if call('HGET', runs, name) ~= run then
    push(...)
    call('HSET', runs, name, run)
  end
  return 1
end

function steps.answer(request, ...)
  if call('LINDEX', requests, 0) == request then
    push(...)
    call('LPOP', requests)
  end
  return 1
end

function steps.save(...) return call('HSET', runs, ...) end

function steps.forget(...) return call('HDEL', runs, ...) end

function steps.publish(schedule) return call('HSET', KEY.beat_schedules, app, schedule) end

local step = ARGV[5]
if step ~= 'take' and stored_term > term then return false end
if step ~= 'tick' and step ~= 'answer' then pass_when_full() end
return steps[step](unpack(ARGV, 6))

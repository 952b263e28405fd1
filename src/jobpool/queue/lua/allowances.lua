-- Giving an allowance back, and waking the lanes that wait for it.
--
-- While an allowance has blocked lanes, it has a timer or a running job. So one of the two is
-- always still to come, and wakes them.
local HEAD_START = 50000 -- of a woken lane over the other queues' lanes of its allowance

local function set_timer(allowance, due)
  call('ZADD', KEY.limit_timers, whole(due), allowance)
  set_alarm(due)
end

-- Give a turn to the lane that has waited longest. If all got one, the queue whose worker has just
-- ended a job would always win. But this lane's workers may be busy, so the next follows shortly.
local function wake_lane(allowance)
  local blocked = KEY.blocked .. allowance
  local queue = call('LPOP', blocked)
  if not queue then return end
  give_turn(allowance, queue)
  if call('EXISTS', blocked) == 1 then set_timer(allowance, now + HEAD_START) end
end

-- A claim ends. If it has a slot, free that, and return its allowance, which is to rest for so long.
-- A job that never began is not held against the rate.
local function free_slot(worker, ticket, rest, never_began)
  local slot = call('HGET', KEY.slots .. worker, ticket)
  if not slot then return end
  local allowance, start = string.match(slot, '^(%S*) (%d+)$')
  if never_began then call('LREM', KEY.starts .. allowance, -1, start) end
  call('HDEL', KEY.slots .. worker, ticket)
  call('SREM', KEY.holders .. allowance, worker .. '\0' .. ticket)
  if rest > 0 then
    call('ZADD', KEY.limit_expiries, 'GT', whole(now + rest), KEY.rest .. allowance)
  end
  wake_lane(allowance)
  return allowance
end

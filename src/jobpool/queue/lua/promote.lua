-- Move due jobs to their queues, and run the timers of limits. Returns {the microseconds until the
-- next is due or nil, whether other clients' delayed items need a look, some batches whose time has
-- come}.
local delayed = KEY.delayed
items_left = 50 -- a change to that set may make Redis rehash another job, of any size

-- Returns when there is more to do, or nil.
local function promote()
  while has_budget() do
    local entry, due = unpack(call('ZRANGE', delayed, 0, 0, 'WITHSCORES'))
    if not entry or tonumber(due) > now then return tonumber(due) end
    charge(#entry)
    local cut = string.find(entry, '\0', 1, true)
    local payload = string.sub(entry, cut + 1)
    if append(list_when_due(string.sub(entry, 1, cut - 1), payload), payload) then
      call('ZREM', delayed, entry)
    else
      call('ZADD', delayed, whole(now + 60000000), entry) -- a broken key must not hold up the rest
      call('SET', KEY.postponed, 1, 'EX', 120) -- its score is no longer its id's due time
    end
  end
  return now
end

-- Note the first of the times, and return the microseconds until then, or false.
local function time_until(due)
  if due == math.huge then
    call('DEL', KEY.next_due)
    return false
  end
  if due > now and tonumber(call('GET', KEY.next_due)) ~= due then
    call('SET', KEY.next_due, whole(due))
  end
  return math.max(due - now, 0)
end

call('DEL', KEY.scheduler_wakeup) -- also the first write, which a full Redis lets pass

local foreign = redis.pcall('ZRANGEBYSCORE', KEY.foreign_seconds, '-inf', time[1], 'LIMIT', 0, 1)[1]
local wait = time_until(math.min(promote() or math.huge, run_timers() or math.huge))
return {wait, foreign and 1 or call('EXISTS', KEY.misdirected),
  call('ZRANGEBYSCORE', KEY.batches_due, '-inf', whole(now), 'LIMIT', 0, 10)}

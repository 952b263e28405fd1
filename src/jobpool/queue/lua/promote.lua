-- Move due jobs to their queues. Returns {the microseconds until the next is due or nil, whether
-- other clients' delayed items need a look, some batches whose time has come}.
local delayed = KEY.delayed
items_left = 50 -- a change to that set may make Redis rehash another job, of any size

-- Returns the microseconds until there is more to do, or false.
local function promote()
  while has_budget() do
    local entry, due = unpack(call('ZRANGE', delayed, 0, 0, 'WITHSCORES'))
    if not entry then
      call('DEL', KEY.next_due)
      return false
    elseif tonumber(due) > now then
      if call('GET', KEY.next_due) ~= due then call('SET', KEY.next_due, due) end
      return due - now
    end
    charge(#entry)
    local cut = string.find(entry, '\0', 1, true)
    if append(string.sub(entry, 1, cut - 1), string.sub(entry, cut + 1)) then
      call('ZREM', delayed, entry)
    else
      call('ZADD', delayed, whole(now + 60000000), entry) -- a broken key must not hold up the rest
      call('SET', KEY.postponed, 1, 'EX', 120) -- its score is no longer its id's due time
    end
  end
  return 0
end

call('DEL', KEY.scheduler_wakeup) -- also the first write, which a full Redis lets pass

local foreign = redis.pcall('ZRANGEBYSCORE', KEY.foreign_seconds, '-inf', time[1], 'LIMIT', 0, 1)[1]
return {promote(), foreign and 1 or call('EXISTS', KEY.misdirected),
  call('ZRANGEBYSCORE', KEY.batches_due, '-inf', whole(now), 'LIMIT', 0, 10)}

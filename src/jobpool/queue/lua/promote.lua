-- Move due jobs to their queues. Returns the microseconds until the next is due, or nil;
-- or -1 if items that no queue takes wait for the caller to write their failure records.
local delayed = KEY.delayed
items_left = 50 -- a change to that set may make Redis rehash another job, of any size

-- resque-scheduler and node-resque keep a list for each second, of jobs that name their queue.
local function promote_resques()
  local seconds = KEY.foreign_seconds
  local second = redis.pcall('ZRANGEBYSCORE', seconds, '-inf', time[1], 'LIMIT', 0, 1)[1]
  if not second then return false end
  local bucket = KEY.foreign_delayed .. second
  while has_budget() do
    local item = read_item(bucket, 0)
    if not item then
      call('ZREM', seconds, second)
      break
    end
    local readable, job = pcall(cjson.decode, item)
    if not (readable and type(job) == 'table' and type(job.queue) == 'string'
        and append(job.queue, item)) then
      call('RPUSH', KEY.misdirected, item)
    end
    call('LPOP', bucket)
    call('SREM', KEY.foreign_timestamps .. item, string.sub(bucket, #prefix + 1))
  end
  return true
end

-- Returns the microseconds until there is more to do, or false.
local function promote_ours()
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

local more = promote_resques()
local wait = promote_ours()
if call('EXISTS', KEY.misdirected) == 1 then return -1 end
return more and 0 or wait

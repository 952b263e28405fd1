-- Move due jobs to their queues. Returns the microseconds until the next is due, or nil;
-- or -1 if items that no queue takes wait for the caller to write their failure records.
local BATCH = 500
local delayed = own .. 'delayed'

-- resque-scheduler and node-resque keep a list for each second, of jobs that name their queue.
local function promote_resques()
  local seconds = prefix .. 'delayed_queue_schedule'
  local second = call('ZRANGEBYSCORE', seconds, '-inf', time[1], 'LIMIT', 0, 1)[1]
  if not second then return false end
  local bucket = 'delayed:' .. second
  for _, item in ipairs(call('LRANGE', prefix .. bucket, 0, BATCH - 1)) do
    local readable, job = pcall(cjson.decode, item)
    if not (readable and type(job) == 'table' and type(job.queue) == 'string'
        and append(job.queue, item)) then
      call('RPUSH', own .. 'misdirected', item)
    end
    call('LPOP', prefix .. bucket)
    call('SREM', prefix .. 'timestamps:' .. item, bucket)
  end
  if call('EXISTS', prefix .. bucket) == 0 then call('ZREM', seconds, second) end
  return true
end

call('DEL', own .. 'alarm') -- also the first write, which a full Redis lets pass

for _, entry in ipairs(call('ZRANGEBYSCORE', delayed, '-inf', whole(now), 'LIMIT', 0, BATCH)) do
  local cut = string.find(entry, '\0', 1, true)
  if append(string.sub(entry, 1, cut - 1), string.sub(entry, cut + 1)) then
    call('ZREM', delayed, entry)
  else
    call('ZADD', delayed, whole(now + 60000000), entry) -- a broken key must not hold up the rest
    call('SET', own .. 'postponed', 1, 'EX', 120) -- its score is no longer its id's due time
  end
end

local more = promote_resques()
if call('EXISTS', own .. 'misdirected') == 1 then return -1 end
if more then return 0 end
local first = call('ZRANGE', delayed, 0, 0, 'WITHSCORES')[2]
return first and math.max(0, first - now) or false

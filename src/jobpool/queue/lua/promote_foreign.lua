-- Move due items of resque-scheduler and node-resque, which keep a list for each second, to the
-- queues that they name, if those are the caller's.
--
-- prefix, the second and the index at which to go on, then the caller's queues.
-- Returns {where to go on, or nil twice at the end; the queues of the items that were left}.
pass_when_full()
local seconds, from, index = KEY.foreign_seconds, ARGV[2], tonumber(ARGV[3])
local is_ours, is_left, left = {}, {}, {}
for i = 4, #ARGV do is_ours[ARGV[i]] = true end
items_left = 50

local function queue_of(item)
  local readable, job = pcall(cjson.decode, item)
  return readable and type(job) == 'table' and type(job.queue) == 'string' and job.queue
end

while has_budget() do
  local second = redis.pcall('ZRANGEBYSCORE', seconds, from, time[1], 'LIMIT', 0, 1)[1]
  if not second then return {false, false, left} end
  local bucket = KEY.foreign_delayed .. second
  local item = read_item(bucket, index)
  local queue = item and queue_of(item)
  if not item then
    charge(0)
    from, index = '(' .. call('ZSCORE', seconds, second), 0
    if not read_item(bucket, 0) then call('ZREM', seconds, second) end
  elseif queue and not is_ours[queue] then
    if not is_left[queue] then is_left[queue], left[#left + 1] = true, queue end
    index = index + 1
  else
    if not (queue and append(queue, item)) then call('RPUSH', KEY.misdirected, item) end
    call('LREM', bucket, 1, item)
    call('SREM', KEY.foreign_timestamps .. item, string.sub(bucket, #prefix + 1))
  end
end
return {from, index, left}

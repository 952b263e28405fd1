-- Add jobs that have neither a unique id nor a record. prefix, queue, delay, time, then the jobs.
local queue = ARGV[2]
local due = math.max(now + ARGV[3], tonumber(ARGV[4]))

call('SADD', KEY.queues, queue) -- the first write, which a full Redis refuses

if due > now then
  -- A microsecond apart, delayed jobs keep their order.
  for i = 5, #ARGV do schedule(queue, ARGV[i], due + i - 5) end
else
  local payloads, ending = {}, stamp('', now)
  for i = 5, #ARGV do payloads[i - 4] = ARGV[i] .. ending end
  announce(queue, call('RPUSH', queue_key(queue), unpack(payloads)), #payloads)
end
return {}

-- prefix, queue, delay, time, whether jobs have ids, then for each job: payload[, id, run].
-- Returns, for each job that was left out, the run that holds its id.
local queue, with_ids = ARGV[2], ARGV[5] == '1'
local due = math.max(now + ARGV[3], tonumber(ARGV[4]))
local holders = {}

call('SADD', KEY.queues, queue) -- the first write, which a full Redis refuses

if with_ids or due > now then
  local width = with_ids and 3 or 1
  for i = 6, #ARGV, width do
    -- A microsecond apart, delayed jobs keep their order.
    local own_due = due > now and due + (i - 6) / width or now
    local holder = push(queue, ARGV[i], own_due, with_ids and ARGV[i + 1] or '', ARGV[i + 2])
    if holder then holders[#holders + 1] = holder end
  end
else
  local payloads, ending = {}, stamp('', now)
  for i = 6, #ARGV do payloads[i - 5] = ARGV[i] .. ending end
  announce(call('RPUSH', queue_key(queue), unpack(payloads)), #payloads)
end
return holders

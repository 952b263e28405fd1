-- Add jobs that have a unique id, a record or a limit. prefix, queue, delay, time, milliseconds to
-- keep the result, whether they replace the holders of their ids, then for each job: payload, id, run.
-- Returns, for each job that was left out, the run that holds its id.
local queue, keep, add = ARGV[2], tonumber(ARGV[5]), ARGV[6] == '1' and replace or push
local due = math.max(now + ARGV[3], tonumber(ARGV[4]))
local holders = {}

call('SADD', KEY.queues, queue) -- the first write, which a full Redis refuses

for i = 7, #ARGV, 3 do
  local own_due = due > now and due + (i - 7) / 3 or now -- as in enqueue.lua
  holders[#holders + 1] = add(queue, ARGV[i], own_due, ARGV[i + 1], ARGV[i + 2], keep) or nil
end
return holders

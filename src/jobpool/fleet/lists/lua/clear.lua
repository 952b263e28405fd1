-- Cancel the first jobs of a queue that were there at some moment.
-- prefix, queue, the position at which it ended then, that moment, the most jobs.
-- Returns {how many were taken out, how many of them had not been cancelled before}.
local queue, key = ARGV[2], queue_key(ARGV[2])
local most, removed, ended = math.min(ARGV[3] - taken_from(queue), ARGV[5]), 0, 0

pass_when_full()
while removed < most and has_budget() do
  local job = job_at(key, whole(removed))
  if type(job) ~= 'string' then break end
  if (tonumber(string.match(job, '"at":(%d+)}}$', -32)) or 0) > tonumber(ARGV[4]) then break end
  charge(#job)
  removed, ended = removed + 1, ended + (end_removed(job) and 1 or 0)
end
if removed > 0 then
  remove_first(key, removed)
  redis.pcall('HINCRBY', KEY.claimed, queue, removed)
end
return {removed, ended}

-- Cancel the first jobs of a queue, or of one of its lanes, that were there at some moment.
-- prefix, queue, lane or "", the position at which the queue ended then, that moment, the most jobs.
-- Returns a letter for each, as `end_removed` does.
local queue, lane, most, jobs = ARGV[2], ARGV[3], tonumber(ARGV[6]), {}
local key = list_of(queue, lane ~= '' and lane)
if lane == '' then most = math.min(ARGV[4] - taken_from(queue), most) end

while #jobs < most and has_budget() do
  local job = lane == '' and job_at(key, whole(#jobs)) or lane ~= '' and call('LINDEX', key, #jobs)
  if type(job) ~= 'string' then break end
  if (tonumber(string.match(job, '"at":(%d+)}}$', -32)) or 0) > tonumber(ARGV[5]) then break end
  charge(#job)
  jobs[#jobs + 1] = job
end
if not jobs[1] then return '' end

pass_when_full()
if lane == '' then
  remove_first(key, #jobs)
  redis.pcall('HINCRBY', KEY.claimed, queue, #jobs)
else
  call('LTRIM', key, #jobs, -1)
end
return table.concat(end_removed(jobs, lane))

-- prefix, first rank, last rank. resque-scheduler and node-resque keep a list for each second.
-- Returns {whether all workers are paused, microseconds for which the first delayed job has been
-- due, failures, our delayed jobs, their seconds, by how much these ranks' jobs outnumber those}.
local surplus = 0
for _, second in ipairs(call('ZRANGE', KEY.foreign_seconds, ARGV[2], ARGV[3])) do
  surplus = surplus + (tonumber(redis.pcall('LLEN', KEY.foreign_delayed .. second)) or 0) - 1
end
local due = call('ZRANGE', KEY.delayed, 0, 0, 'WITHSCORES')[2]
return {is_paused() and 1 or 0, due and math.max(0, now - due) or 0, call('LLEN', KEY.failed),
  call('ZCARD', KEY.delayed), call('ZCARD', KEY.foreign_seconds), surplus}

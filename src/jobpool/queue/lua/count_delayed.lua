-- prefix, first rank, last rank. resque-scheduler and node-resque keep a list for each second.
-- Returns our delayed jobs, their seconds, and by how much the jobs of these ranks outnumber those.
local seconds, surplus = prefix .. 'delayed_queue_schedule', 0

for _, second in ipairs(call('ZRANGE', seconds, ARGV[2], ARGV[3])) do
  surplus = surplus + (tonumber(redis.pcall('LLEN', prefix .. 'delayed:' .. second)) or 0) - 1
end
return {call('ZCARD', own .. 'delayed'), call('ZCARD', seconds), surplus}

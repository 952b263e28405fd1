-- All that a survey needs to know of a namespace at rest; `Survey` in admin.py names the reply.
-- prefix, queues for queue_stats.lua, the most names to list, the last survey's time, first rank,
-- last rank. The ranks are of resque-scheduler's and node-resque's lists, one for each second.
local last_rank, first_rank = table.remove(ARGV), table.remove(ARGV)
local since, most_names = table.remove(ARGV), tonumber(table.remove(ARGV))

local refusal = redis.pcall('SET', KEY.nothing, '', 'XX')
local surplus = 0
for _, second in ipairs(call('ZRANGE', KEY.foreign_seconds, first_rank, last_rank)) do
  surplus = surplus + (tonumber(redis.pcall('LLEN', KEY.foreign_delayed .. second)) or 0) - 1
end
local due = call('ZRANGE', KEY.delayed, 0, 0, 'WITHSCORES')[2]
local listed = call('SCARD', KEY.queues)
return {
  now,
  ARGV[2] and queue_stats()[2] or {},
  listed,
  listed <= most_names and call('SMEMBERS', KEY.queues),
  #call('ZRANGEBYSCORE', KEY.arrivals, since, '+inf', 'LIMIT', 0, 1),
  call('EXISTS', KEY.parked_counts),
  call('EXISTS', KEY.paused),
  is_paused() and 1 or 0,
  refusal and refusal.err and 1 or 0,
  due and math.max(0, now - due) or 0,
  call('LLEN', KEY.failed),
  call('ZCARD', KEY.delayed),
  call('ZCARD', KEY.foreign_seconds),
  surplus,
}

-- ARGV: prefix, prefix of queue keys, prefix of job keys, then each queue's name
-- Returns {waiting, when the first was enqueued, scheduled, when the first is due, failed} for each.
local found = {}
for index = 4, #ARGV do
  local name = ARGV[index]
  local queue, scheduled = ARGV[2] .. name, prefix .. 'scheduled:' .. name
  local first = redis.call('LINDEX', queue, 0)
  found[#found + 1] = {
    redis.call('LLEN', queue),
    first and redis.call('HGET', ARGV[3] .. first, 'enqueued_at') or '',
    redis.call('ZCARD', scheduled),
    tonumber(redis.call('ZRANGE', scheduled, 0, 0, 'WITHSCORES')[2]) or false,
    redis.call('ZCARD', prefix .. 'failed:' .. name),
  }
end
return found

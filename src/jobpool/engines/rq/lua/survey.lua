-- ARGV: prefix, prefix of queue keys, prefix of job keys, the caller's time, then each queue's name
-- Returns {waiting, when the first was enqueued, scheduled, due, failed} for each.
local found = {}
for index = 5, #ARGV do
  local name = ARGV[index]
  local queue, scheduled = ARGV[2] .. name, prefix .. 'scheduled:' .. name
  local first = redis.call('LINDEX', queue, 0)
  found[#found + 1] = {
    redis.call('LLEN', queue),
    first and redis.call('HGET', ARGV[3] .. first, 'enqueued_at') or '',
    redis.call('ZCARD', scheduled),
    redis.call('ZCOUNT', scheduled, 0, ARGV[4]),
    redis.call('ZCARD', prefix .. 'failed:' .. name),
  }
end
return found

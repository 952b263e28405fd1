-- ARGV: prefix, prefix of queue keys, prefix of job keys, then each queue's name
-- Returns {waiting, when the first was enqueued, scheduled, when the first is due, failed} for each.
local found = {}
for index = 4, #ARGV do
  local name = ARGV[index]
  local queue, scheduled = ARGV[2] .. name, prefix .. 'scheduled:' .. name
  local first = call('LINDEX', queue, 0)
  found[#found + 1] = {
    call('LLEN', queue),
    first and call('HGET', ARGV[3] .. first, 'enqueued_at') or '',
    call('ZCARD', scheduled),
    tonumber(call('ZRANGE', scheduled, 0, 0, 'WITHSCORES')[2]) or false,
    call('ZCARD', prefix .. 'failed:' .. name),
  }
end
return found

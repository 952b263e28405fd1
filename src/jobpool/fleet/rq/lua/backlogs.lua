-- prefix, then queues. Returns {waiting, when the first was enqueued, the last one's id} for each.
local found = {}
for i = 2, #ARGV do
  local key = prefix .. 'queue:' .. ARGV[i]
  local first = read_item(key, 0)
  found[i - 1] = not first and {0, '', ''} or {call('LLEN', key),
    call('HGET', prefix .. 'job:' .. first, 'enqueued_at') or '', call('LINDEX', key, -1)}
end
return found

-- Delete a queue's first jobs, up to the one that was its last, unless that has left.
-- prefix, queue, that id, the most jobs. Returns how many.
local key, last, deleted = prefix .. 'queue:' .. ARGV[2], ARGV[3], 0
if call('HGET', job_key(last), 'status') ~= 'queued' then return 0 end

pass_when_full()
repeat
  local id = read_item(key, 0)
  if not id or is_limited(id) then break end
  call('LPOP', key)
  delete(id)
  deleted = deleted + 1
until id == last or deleted == tonumber(ARGV[4]) or not has_budget()
return deleted

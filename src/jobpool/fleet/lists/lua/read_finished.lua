-- prefix, a state, then the keys of records.
-- Returns for the first of them {job, queue, time of the end}, or nil for one in another state.
local found = {}
for i = 3, #ARGV do
  if not has_budget() then break end
  local fields = call('HGET', ARGV[i], 'state') == ARGV[2]
    and call('HMGET', ARGV[i], 'job', 'queue', 'finished')
  charge(fields and #fields[1] or 0)
  found[i - 2] = fields
end
return found

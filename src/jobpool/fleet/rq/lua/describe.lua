-- prefix, then ids. Returns the fields of the first of these jobs; all are nil for one that is gone.
local FIELDS = {'status', 'origin', 'description', 'enqueued_at', 'started_at', 'ended_at',
  'worker_name', 'exc_info'}
local found = {}

local function latest_failure(id)
  local entry = redis.pcall('XREVRANGE', prefix .. 'results:' .. id, '+', '-', 'COUNT', 1)[1]
  local fields = entry and entry[2] or {}
  for i = 1, #fields, 2 do
    if fields[i] == 'exc_string' then return fields[i + 1] end
  end
  return false
end

for i = 2, #ARGV do
  if not has_budget() then break end
  local job = call('HMGET', prefix .. 'job:' .. ARGV[i], unpack(FIELDS))
  job[9] = (job[1] == 'failed' or job[1] == 'stopped') and latest_failure(ARGV[i])
  charge(#(job[3] or '') + #(job[8] or '') + #(job[9] or ''))
  found[i - 1] = job
end
return found

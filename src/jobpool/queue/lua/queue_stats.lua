-- prefix, then queues. Returns the time, and for as many queues as the budget allows {length, jobs
-- ever claimed, the first job's due time or 0}. No payload leaves the server.
local reply = {}

for i = 2, #ARGV do
  if not has_budget() then break end
  local key = queue_key(ARGV[i])
  local first = job_at(key, 0)
  if type(first) ~= 'string' then first = '' end
  charge(#first)
  local ending = string.sub(first, -4096)
  local due = string.find(ending, '"jobpool":{', 1, true)
    and string.match(string.sub(ending, -32), '"at":(%d+)}}$')
  reply[i - 1] = {tonumber(redis.pcall('LLEN', key)) or 0, 0, tonumber(due) or 0}
end

for i, claimed in ipairs(call('HMGET', KEY.claimed, unpack(ARGV, 2, #reply + 1))) do
  reply[i][2] = tonumber(claimed) or 0
end
return {now, reply}

-- prefix, then queues. Returns the time, and for each queue {length, jobs ever claimed, the first
-- job's due time or 0, a digest of its end}. No payload leaves the server.
local reply = {}

for i = 2, #ARGV do
  local key = prefix .. 'queue:' .. ARGV[i]
  local length = tonumber(redis.pcall('LLEN', key)) or 0 -- a broken key hides no other queue
  local due, digest = 0, ''
  if length > 0 then
    local ending = string.sub(call('LINDEX', key, 0), -4096)
    digest = redis.sha1hex(ending)
    if string.find(ending, '"jobpool":{', 1, true) then
      due = tonumber(string.match(string.sub(ending, -32), '"at":(%d+)}}$')) or 0
    end
  end
  reply[i - 1] = {length, 0, due, digest}
end

for i, taken in ipairs(call('HMGET', own .. 'taken', unpack(ARGV, 2))) do
  reply[i][2] = tonumber(taken) or 0
end
return {now, reply}

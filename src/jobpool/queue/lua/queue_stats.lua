-- prefix, then queues. Returns the time, and for each queue {length, jobs ever claimed, the first
-- job's due time or 0, a digest of its end}. No payload leaves the server.
--
-- Once the first jobs read add up to the limit, the remaining queues get no due time or digest,
-- and are aged like those of other producers.
local reply, bytes_left = {}, 4 * 1024 * 1024

for i = 2, #ARGV do
  local key = prefix .. 'queue:' .. ARGV[i]
  local length = tonumber(redis.pcall('LLEN', key)) or 0 -- a broken key hides no other queue
  local due, digest = 0, ''
  if length > 0 and bytes_left > 0 then
    local first = call('LINDEX', key, 0)
    local ending = string.sub(first, -4096)
    bytes_left = bytes_left - #first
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

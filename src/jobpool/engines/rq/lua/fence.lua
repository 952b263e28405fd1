-- Fail the transaction that follows, unless its sender still has a claim or a lock.
-- KEYS: a key that the sender watches
-- ARGV: the hash of claims, worker, when this was sent; or a lock's key and its token
local call, passes = redis.call
if ARGV[3] then
  local entry = call('HGET', ARGV[1], ARGV[2])
  passes = entry and tonumber(cjson.decode(entry).fence) <= tonumber(ARGV[3])
else
  passes = call('GET', ARGV[1]) == ARGV[2]
end
if passes then return 1 end
-- The first DEL has a full Redis let the SET pass.
call('DEL', KEYS[1])
call('SET', KEYS[1], '')
call('DEL', KEYS[1])
return 0

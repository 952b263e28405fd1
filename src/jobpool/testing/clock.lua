-- Goes before every script in a test. It puts Redis's clock ahead by the time that the test has
-- skipped, and notes each job's delay, which the queue itself does not keep.
local server, skipped, delays = redis, ARGV[1] .. 'test:skipped', ARGV[1] .. 'test:delays'
local clock = server.call('TIME')
clock = clock[1] * 1000000 + clock[2] + (server.call('GET', skipped) or 0)

local redis = setmetatable({}, {__index = server})

function redis.call(command, ...)
  if command == 'TIME' then
    return {string.format('%d', math.floor(clock / 1000000)), string.format('%d', clock % 1000000)}
  end
  local key, due, entry = ...
  if command == 'ZADD' and key == ARGV[1] .. 'jobpool:delayed' then
    server.call('HSET', delays, entry, string.format('%d', due - clock))
  end
  return server.call(command, ...)
end

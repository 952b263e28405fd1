-- prefix, run, worker, ticket, progress. A worker that has lost its claim changes nothing.
local key, claim = KEY.record .. ARGV[2], ARGV[3] .. '\0' .. ARGV[4]
pass_when_full()
if call('HGET', KEY.running, ARGV[2]) == claim and call('EXISTS', key) == 1 then
  call('HSET', key, 'progress', ARGV[5])
end

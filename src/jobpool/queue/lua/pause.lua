-- Set or lift a pause. prefix, the queue or "" for all, whether to set it.
pass_when_full()
if ARGV[3] == '1' then
  call('HSETNX', KEY.paused, ARGV[2], whole(now))
else
  call('HDEL', KEY.paused, ARGV[2])
end
local last = tonumber(call('GET', KEY.pauses_changed)) or 0
call('SET', KEY.pauses_changed, whole(math.max(now, last + 1))) -- even if the clock is put back

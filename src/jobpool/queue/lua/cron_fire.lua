-- Fire one cron tick, unless another housekeeper has done so since the caller looked.
-- prefix, schedule, its last firing as the caller saw it, queue, payload, id, run.
-- Returns the run that is still going, if that made this tick lapse.
local entry, queue = ARGV[2], ARGV[4]
if call('HGET', own .. 'cron', entry) ~= ARGV[3] then return false end

call('SADD', prefix .. 'queues', queue)
local holder = push(queue, ARGV[5], now, ARGV[6], ARGV[7])
call('HSET', own .. 'cron', entry, whole(now))
return holder

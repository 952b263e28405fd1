-- Fire one cron tick, unless another housekeeper has done so since the caller looked.
-- prefix, schedule, its last firing as the caller saw it, queue, payload, id, run.
-- Returns the run that is still going, if this tick is skipped for it.
local entry, queue = ARGV[2], ARGV[4]
if call('HGET', KEY.cron, entry) ~= ARGV[3] then return false end

call('SADD', KEY.queues, queue)
local _, _, keep = meta_of(stamp(ARGV[5], now))
local holder = push(queue, ARGV[5], now, ARGV[6], ARGV[7], keep)
call('HSET', KEY.cron, entry, whole(now))
if not holder then call('HSET', KEY.cron_fired, entry, whole(now)) end
return holder

-- Replace a store's pauses with newer ones. prefix, their version, then each queue and its time.
if tonumber(ARGV[2]) <= (tonumber(call('GET', KEY.pauses_changed)) or 0) then return end
call('DEL', KEY.paused) -- also the first write, which a full Redis lets pass
for i = 3, #ARGV, 2 do call('HSET', KEY.paused, ARGV[i], ARGV[i + 1]) end
call('SET', KEY.pauses_changed, ARGV[2])

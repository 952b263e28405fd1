-- Record revocations, and drop the oldest beyond a limit. prefix, the limit, then the revocations.
pass_when_full()
for i = 3, #ARGV do call('ZADD', KEY.revoked, whole(now + i), ARGV[i]) end
local surplus = call('ZCARD', KEY.revoked) - ARGV[2]
if surplus > 0 then call('ZREMRANGEBYRANK', KEY.revoked, 0, math.min(surplus, 1000) - 1) end

-- Returns whether Resque's switch pauses all workers, and for how many microseconds the first
-- delayed job has been due.
local flag = redis.pcall('GET', prefix .. 'pause-all-workers')
local paused = type(flag) == 'string' and string.find(string.lower(flag), '^%s*true%s*$')
local due = call('ZRANGE', own .. 'delayed', 0, 0, 'WITHSCORES')[2]
return {paused and 1 or 0, due and math.max(0, now - due) or 0}

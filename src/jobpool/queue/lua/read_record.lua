-- prefix, run. Returns {now, the record's fields and values, the result of an unfinished one}.
local key = KEY.record .. ARGV[2]
local result = not call('HGET', key, 'finished') and call('LINDEX', KEY.result .. ARGV[2], 0)
return {now, call('HGETALL', key), result}

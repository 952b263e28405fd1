-- Read on in a queue. prefix, queue, an index, the id that was there or "", the most ids.
-- Returns {the index of the first, the ids}. An id that has left was taken, with all before it.
local key, index, id = prefix .. 'queue:' .. ARGV[2], tonumber(ARGV[3]), ARGV[4]
if id ~= '' and read_item(key, index) ~= id then
  index = call('LPOS', key, id, 'MAXLEN', index + 1000) or 0
end
return {index, call('LRANGE', key, index, index + ARGV[5] - 1)}

-- Read on in a list. prefix, the list, "left" or "right" for the end at which positions begin, the
-- queue whose claims they go on counting or "", the first position, 1 or -1, the most items.
-- Returns {the position of the first item, whether more follow, the items}.
local key, step, most = ARGV[2], tonumber(ARGV[6]), tonumber(ARGV[7])
local length, taken = tonumber(redis.pcall('LLEN', key)) or 0, taken_from(ARGV[4])
local first = step > 0 and math.max(ARGV[5] - taken, 0) or math.min(ARGV[5] - taken, length - 1)
local items, rank = {}, first

while #items < most and has_budget() and rank >= 0 and rank < length do
  items[#items + 1] = read_item(key, index_of(rank, length, ARGV[3]))
  rank = rank + step
end
return {first + taken, rank >= 0 and rank < length and 1 or 0, items}

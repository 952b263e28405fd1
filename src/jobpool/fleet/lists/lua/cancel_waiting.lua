-- Cancel waiting jobs. prefix, then list, first end and queue as for read_list.lua, then the
-- position and the key of each job, the last first.
-- Returns a letter for as many as the budget allows: "d" done, "g" not there, "f" too far inside.
local key, MARK = ARGV[2], '\0'
local length, taken = tonumber(redis.pcall('LLEN', key)) or 0, taken_from(ARGV[4])
local letters, marked, low, high = {}, 0, math.huge, 0
local FARTHEST = 600000 -- to take jobs out, Redis compares all that lie on one side of them

pass_when_full()
for i = 5, #ARGV, 2 do
  local rank = ARGV[i] - taken
  if not has_budget() or marked > 0 and ARGV[5] - ARGV[i] > DEEPEST then break end
  local index = index_of(rank, length, ARGV[3])
  local job, letter = rank >= 0 and rank < length and read_item(key, index), 'g'
  if math.abs(index) > FARTHEST and job then
    letter = 'f'
  elseif job and key_of(job) == ARGV[i + 1] then
    call('LSET', key, index, MARK) -- so that one pass over the list removes them all
    marked, low, high = marked + 1, math.min(low, index % length), math.max(high, index % length)
    letter = end_removed(job) and 'd' or 'g'
  end
  letters[#letters + 1] = letter
end
if marked > 0 then
  call('LREM', key, length - low < high and -marked or marked, MARK)
  call('INCRBY', KEY.removed, marked)
end
return table.concat(letters)

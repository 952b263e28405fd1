-- Cancel waiting jobs. prefix, then list, first end and queue as for read_list.lua, the list's
-- lane or "", then the position and the key of each job, the last first.
-- Returns a letter for as many as the budget allows: "d" done, "g" not there, "f" too far inside.
local key, MARK = ARGV[2], '\0'
local length = tonumber(redis.pcall('LLEN', key)) or 0
local taken = ARGV[5] ~= '' and claimed_from(ARGV[5]) or taken_from(ARGV[4])
local letters, jobs, numbers, low, high = {}, {}, {}, math.huge, 0
local FARTHEST = 600000 -- to take jobs out, Redis compares all that lie on one side of them

pass_when_full()
for i = 6, #ARGV, 2 do
  if not has_budget() or jobs[1] and ARGV[6] - ARGV[i] > DEEPEST then break end
  local rank = ARGV[i] - taken
  local index = index_of(rank, length, ARGV[3])
  local job = rank >= 0 and rank < length and read_item(key, index)
  letters[#letters + 1] = job and math.abs(index) > FARTHEST and 'f' or 'g'
  if job and letters[#letters] == 'g' and key_of(job) == ARGV[i + 1] then
    call('LSET', key, index, MARK) -- so that one pass over the list removes them all
    low, high = math.min(low, index % length), math.max(high, index % length)
    jobs[#jobs + 1], numbers[#jobs + 1] = job, #letters
  end
end
if jobs[1] then
  call('LREM', key, length - low < high and -#jobs or #jobs, MARK)
  call('INCRBY', KEY.removed, #jobs)
  local queue = string.match(ARGV[5], ':(.*)') or ARGV[4]
  for i, letter in ipairs(end_removed(jobs, ARGV[5])) do
    letters[numbers[i]] = letter
    keep_for_celery(queue, jobs[i])
  end
end
return table.concat(letters)

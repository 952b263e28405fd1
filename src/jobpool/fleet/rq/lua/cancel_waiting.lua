-- Cancel waiting jobs. prefix, queue, then the index and the id of each, the last first.
-- Returns a letter, as take_registered.lua does, for as many as the budget allows.
local queue, key, MARK = ARGV[2], prefix .. 'queue:' .. ARGV[2], '\0'
local letters, marked, slip, low, high = {}, 0, 0, math.huge, 0

local function find(id, index)
  if index >= slip and read_item(key, index - slip) == id then return index - slip end
  if call('HGET', job_key(id), 'status') ~= 'queued' then return end
  local found = call('LPOS', key, id, 'MAXLEN', index + 1000)
  charge(8 * (found or index))
  if found then slip = index - found end
  return found
end

pass_when_full()
for i = 3, #ARGV, 2 do
  if not has_budget() then break end
  local id = ARGV[i + 1]
  local index = find(id, tonumber(ARGV[i]))
  local letter = not index and 'g' or is_limited(id) and 'l' or 'd'
  if letter == 'd' then
    call('LSET', key, index, MARK) -- so that one pass over the list removes them all
    marked, low, high = marked + 1, math.min(low, index), math.max(high, index)
    if call('EXISTS', job_key(id)) == 1 then cancel(id, queue) end
  end
  letters[#letters + 1] = letter
end
if marked > 0 then call('LREM', key, call('LLEN', key) - low < high and -marked or marked, MARK) end
return table.concat(letters)

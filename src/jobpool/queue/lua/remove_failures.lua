-- Take records off the failed list, and enqueue the jobs of those that come with one.
-- prefix, then for each, oldest first: index, record, queue, job, whether that is open, id, run.
-- Returns a letter for each: "r" removed, "g" gone already, "h" its id is held, "b" broken queue.
-- The letters end early if the budget does.
--
-- Others append and remove meanwhile, so a record is at its index or nearer the head.
local failed, MARK = KEY.failed, '\0'
local results, marked, slip, gone = {}, 0, 0, 0
local first_mark, last_mark, searched = math.huge, 0, false
local length = call('LLEN', failed)

-- Redis walks to an item from the end that its index's sign names.
local function nearer(index)
  return index < length and index > length / 2 and index - length or index
end

local function find(record, index)
  local expected = index - slip
  if expected >= 0 and read_item(failed, nearer(expected)) == record then return expected end
  local found = call('LPOS', failed, record, 'MAXLEN', index + 1)
  if found then slip = index - found end
  -- The first search is free, for the slip that it finds serves the rest of the page.
  if searched then charge(8 * (found or index)) end
  searched = true
  return found
end

local function enqueue(queue, job, open, id, run)
  if id ~= '' and holder_of(id) then return 'h' end
  if open == '1' then job = stamp(job, now) end
  if not append(queue, job) then return 'b' end
  if id ~= '' then hold_id(id, run, queue, now) end
  local _, _, keep, batch = meta_of(job)
  if batch ~= '' then member_retried(batch, queue) end
  if keep > 0 then charge(reopen_record(run, id, keep, queue, job)) end
  return 'r'
end

pass_when_full()
for i = 2, #ARGV, 7 do
  if not has_budget() then break end
  local index, result = find(ARGV[i + 1], math.max(ARGV[i] - gone, 0)), 'g'
  if index then result = ARGV[i + 2] == '' and 'r' or enqueue(unpack(ARGV, i + 2, i + 6)) end
  if result == 'r' then
    call('LSET', failed, nearer(index), MARK) -- so that one pass over the list removes them all
    marked, first_mark, last_mark = marked + 1, math.min(first_mark, index), index
  elseif result == 'g' then
    gone = gone + 1
  end
  results[#results + 1] = result
end
if marked > 0 then
  local nearer_the_end = length - first_mark < last_mark
  call('LREM', failed, nearer_the_end and -marked or marked, MARK)
end
return table.concat(results)

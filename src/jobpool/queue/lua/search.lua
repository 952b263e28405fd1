-- Look for a run in one page of jobs. prefix, run, then
--   "workers", and for each place a worker and a ticket; or
--   "delayed" or "queue", the queue, how many to skip from the end, the last reply's `removed`.
-- Returns {how many are behind it, whether there are more, removed}, and then if the run was found:
-- queue, index or due time, unique id, milliseconds to keep the result.
local run, where, queue = ARGV[2], ARGV[3], ARGV[4]
local removed, looked, read = tonumber(call('GET', KEY.removed)) or 0, 0, nil

if where == 'workers' then
  read = function()
    local entry = read_claim(ARGV[4 + 2 * looked], ARGV[5 + 2 * looked])
    return entry, entry and string.match(entry, '^%d+%z(%Z*)'), looked
  end
else
  looked = skip_after_removals(ARGV[5], removed - ARGV[6])
  read = function()
    local index = -1 - looked
    if where == 'queue' then return read_item(queue_key(queue), index), queue, index end
    local entry, due = read_delayed(index)
    return entry, entry and string.match(entry, '^%Z*'), due
  end
end

local phase = phase_of(run)
if phase == FINAL or phase == DROPPED then return {looked, 0, removed} end
while has_budget() do
  local text, its_queue, position = read()
  if not text then return {looked, 0, removed} end
  local id, keep = is_run(text, run)
  if id then return {looked, 0, removed, its_queue, position, id, keep} end
  looked = looked + 1
end
return {looked, 1, removed}

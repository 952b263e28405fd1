-- Name the batches of one page of jobs. prefix, then
--   "workers", and for each claim a worker and a ticket; or
--   "delayed" or "list", its key, how many to skip from the end, the last reply's `removed`.
-- Returns {how many are behind it, whether there are more, removed, batches}, much as search.lua.
local where, key = ARGV[2], ARGV[3]
local removed, batches, is_named = tonumber(call('GET', KEY.removed)) or 0, {}, {[''] = true}
local looked = where == 'workers' and 0 or skip_after_removals(ARGV[4], removed - ARGV[5])

local function read()
  if where == 'list' then return read_item(key, -1 - looked) end
  if where == 'delayed' then return (read_delayed(-1 - looked)) end
  return read_claim(ARGV[3 + 2 * looked], ARGV[4 + 2 * looked])
end

while has_budget() do
  local job = read()
  if not job then return {looked, 0, removed, batches} end
  local batch = batch_of(job)
  if not is_named[batch] then batches[#batches + 1], is_named[batch] = batch, true end
  looked = looked + 1
end
return {looked, 1, removed, batches}

-- Look for a run in one page of parked jobs, from the ends of their lanes as search.lua does.
-- prefix, run, how many of the first lane to skip, the last reply's `removed`, then lanes.
-- Returns {lanes that are behind it, jobs of the next, removed}, and then if the run was found in
-- that lane: queue, index, unique id, milliseconds to keep the result.
local run, removed, lanes = ARGV[2], tonumber(call('GET', KEY.removed)) or 0, 0
local looked = skip_after_removals(ARGV[3], removed - ARGV[4])

while has_budget() and ARGV[5 + lanes] do
  local lane = ARGV[5 + lanes]
  local job = read_item(KEY.parked .. lane, -1 - looked)
  local id, keep = is_run(job or '', run)
  if id then return {lanes, looked, removed, select(2, read_lane(lane)), -1 - looked, id, keep} end
  if job then looked = looked + 1 else lanes, looked = lanes + 1, 0 end
end
return {lanes, looked, removed}

-- Take records off the failed list, and enqueue the jobs of those that come with one.
-- prefix, then for each, oldest first: index, record, queue, job, whether that is open, id, run.
-- Returns a letter for each: "r" removed, "g" gone already, "h" its id is held, "b" broken queue.
--
-- Others append and remove meanwhile, so a record is at its index or nearer the head.
local failed, MARK = prefix .. 'failed', '\0'
local fates, marked, slip, gone = {}, 0, 0, 0

local function find(record, index)
  if index >= slip and call('LINDEX', failed, index - slip) == record then return index - slip end
  local found = call('LPOS', failed, record, 'MAXLEN', index + 1)
  if found then slip = index - found end
  return found
end

local function enqueue(queue, job, open, id, run)
  if id ~= '' and holder_of(id) then return 'h' end
  if not append(queue, open == '1' and close(job, now) or job) then return 'b' end
  if id ~= '' then hold_id(id, run, queue, now) end
  if run ~= '' then call('DEL', own .. 'result:' .. run) end -- it would still tell of the failure
  return 'r'
end

pass_when_full()
for i = 2, #ARGV, 7 do
  local index, fate = find(ARGV[i + 1], math.max(ARGV[i] - gone, 0)), 'g'
  if index then fate = ARGV[i + 2] == '' and 'r' or enqueue(unpack(ARGV, i + 2, i + 6)) end
  if fate == 'r' then
    call('LSET', failed, index, MARK) -- so that one pass over the list removes them all
    marked = marked + 1
  elseif fate == 'g' then
    gone = gone + 1
  end
  fates[#fates + 1] = fate
end
if marked > 0 then call('LREM', failed, marked, MARK) end
return table.concat(fates)

-- Return tasks to Celery's own lists. prefix, step, then the step's own arguments.
-- The steps that move take pairs of a task as it was read and the message to push in its place,
-- which is empty if it is the same. They return how many they have moved.
local steps = {}

local function read(item_at)
  local found = {}
  while has_budget() and #found < 100 do
    local item = item_at(#found)
    if not item then break end
    charge(#item)
    found[#found + 1] = item
  end
  return found
end

local function give(queue, task, instead)
  return type(put_last(queue_key(queue), instead ~= '' and instead or task)) == 'number'
end

function steps.read_delayed(skip)
  return read(function(n) return call('ZRANGE', KEY.delayed, skip + n, skip + n)[1] end)
end

function steps.move_delayed(...)
  local tasks, moved = {...}, 0
  for i = 1, #tasks, 2 do
    local cut = string.find(tasks[i], '\0', 1, true)
    local queue, task = string.sub(tasks[i], 1, cut - 1), string.sub(tasks[i], cut + 1)
    if call('ZSCORE', KEY.delayed, tasks[i]) and give(queue, task, tasks[i + 1]) then
      moved = moved + call('ZREM', KEY.delayed, tasks[i])
    end
  end
  return moved
end

function steps.read_due(list, skip)
  return read(function(n) return job_at(queue_key(list), skip + n) end)
end

function steps.move_due(list, skip, home, ...)
  local key, tasks, moved = queue_key(list), {...}, 0
  for i = 1, #tasks, 2 do
    if job_at(key, skip) ~= tasks[i] or not give(home, tasks[i], tasks[i + 1]) then break end
    moved = moved + call('LREM', key, -1, tasks[i])
  end
  return moved
end

function steps.read_parked(lane)
  return read(function(n) return call('LINDEX', KEY.parked .. lane, n) end)
end

function steps.move_parked(lane, ...)
  local key, tasks, moved, _, queue = KEY.parked .. lane, {...}, {}, read_lane(lane)
  if string.find(queue, '%.jobpool%-first$') then queue = queue_of(queue) end
  for i = 1, #tasks, 2 do
    if call('LINDEX', key, 0) ~= tasks[i] or not give(queue, tasks[i], tasks[i + 1]) then break end
    moved[#moved + 1] = call('LPOP', key)
  end
  if #moved > 0 then cancelled_in_lane(lane, moved) end
  return #moved
end

pass_when_full()
return steps[ARGV[2]](unpack(ARGV, 3))

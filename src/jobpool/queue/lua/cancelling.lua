-- Cancelling a job that no worker holds, and replacing one.
local DEEPEST = 100000 -- to take a job out of a list, Redis compares all that lie on one side of it

-- The id and the milliseconds to keep the result, if `text` ends in the job of this run.
local function is_run(text, run)
  if not string.find(text, '"run":"' .. run .. '"', 1, true) then return end
  local its_run, id, keep = meta_of(text)
  if its_run == run then return id, keep end
end

-- False if it lies too deep.
local function remove_at(key, index, job)
  local length = call('LLEN', key)
  local before = index % length
  local after = length - 1 - before
  if math.min(before, after) > DEEPEST then return false end
  charge(8 * math.min(before, after))
  return call('LREM', key, before <= after and 1 or -1, job) == 1
end

local function list_of(queue, lane) return lane and KEY.parked .. lane or queue_key(queue) end

-- As `remove_at`, from a queue or from one of its lanes.
local function remove_waiting(queue, lane, index, job)
  local key = list_of(queue, lane)
  local turns = lane and call('LLEN', key) == 1 and call('LLEN', KEY.turns .. queue) or 0
  if turns > DEEPEST or not remove_at(key, index, job) then return false end
  charge(8 * turns)
  if lane then cancelled_in_lane(lane, {job}) end
  call('INCRBY', KEY.removed, 1)
  member_removed(job)
  return true
end

-- Take a job out if it can be found within the budget: by its due time, or near an end of its
-- queue or lane. Returns its id and keep.
local function remove_nearby(run, queue, due, lane)
  for skip = 0, 49 do
    local entry = has_budget()
      and call('ZRANGEBYSCORE', KEY.delayed, whole(due), whole(due), 'LIMIT', skip, 1)[1]
    if not entry then break end
    charge(#entry)
    local id, keep = is_run(entry, run)
    if id then
      call('ZREM', KEY.delayed, entry)
      call('INCRBY', KEY.removed, 1)
      member_removed(entry)
      return id, keep
    end
  end

  lane = lane or call('HGET', KEY.parked_runs, run)
  local key = list_of(queue, lane)
  for n = 1, tonumber(redis.pcall('LLEN', key)) or 0 do
    if not has_budget() then return end
    local index = n % 2 == 1 and -(n + 1) / 2 or n / 2 - 1
    local job = read_item(key, index)
    local id, keep = is_run(job, run)
    if id then
      if not remove_waiting(queue, lane, index, job) then return end
      return id, keep
    end
  end
end

local function kept_for(run) return tonumber(call('HGET', KEY.record .. run, 'keep')) or 0 end

-- End a run that is known to wait at this place.
local function cancel_waiting(id, run, queue, due)
  local removed, keep = remove_nearby(run, queue, due)
  if removed then clear_mark(run) else mark(run, FINAL, queue, due) end
  end_as_cancelled(run, id, keep or kept_for(run))
end

local function cancel_replacement(id)
  local run = take_replacement(id)
  if run then end_as_cancelled(run, id, kept_for(run)) end
end

-- As `push`, but the job that waits under this id makes way, and one that runs is waited for.
local function replace(queue, payload, due, id, run, keep)
  cancel_replacement(id)
  local holder, its_queue, its_due = read_place(call('HGET', KEY.unique, id))
  if holder and call('HGET', KEY.running, holder) then
    call('HSET', KEY.replacement_jobs, run, payload)
    call('HSET', KEY.replacements, id, place(run, queue, due))
    if keep > 0 then create_record(run, id, keep, queue, stamp(payload, due), due) end
    return false
  end
  if holder then cancel_waiting(id, holder, its_queue, its_due) end
  return push(queue, payload, due, id, run, keep)
end

-- The steps in the life of a batch. prefix, step, batch, then the step's own arguments.
local LONGEST_SILENCE, CLOSING_JOBS_SHOWN = 3600e6, 20
local LANE_ITEMS = 200 -- a smaller budget, since a job may cost its whole lane's removal
local batch, steps = ARGV[3], {}
local key, state = KEY.batch .. batch, read_batch(batch)

local function keep_open() call('ZADD', KEY.batches_due, whole(now + LONGEST_SILENCE), batch) end

local function close()
  call('HSETNX', key, 'closed', whole(now))
  call('ZADD', KEY.watched_batches, whole(now), batch)
  call('ZREM', KEY.batches_due, batch)
  finish_batch(batch)
end

function steps.open()
  call('HSET', key, 'total', 0, 'succeeded', 0, 'failed', 0, 'cancelled', 0, 'entries', 0,
    'created', whole(now))
  call('ZADD', KEY.batches, whole(now), batch)
  keep_open()
end

-- The next three return an empty list, or why they are refused and any unique id that is the cause.

-- With a cause, the batch is abandoned.
function steps.close(cause)
  if not state then return {'unknown'} end
  if state.closed then return {state.stopped == 'abandoned' and 'abandoned' or nil} end
  if cause then call('HSET', key, 'stopped', 'abandoned', 'error', cause) end
  close()
  return {}
end

-- Who adds them: "producer" or "member". Then for each job: payload, id, run.
function steps.add_members(who, name, queue, delay, at, keep)
  if not state then return {'unknown'} end
  if state.stopped == 'cancelled' or state.finished or state.closed and who == 'producer' then
    return {state.stopped or 'closed'}
  end
  call('SADD', KEY.queues, queue) -- the first write, which a full Redis refuses
  local due, added, held = math.max(now + delay, tonumber(at)), 0, nil
  for i = 10, #ARGV, 3 do
    local own_due = due > now and due + added or now -- as in enqueue.lua
    if push(queue, ARGV[i], own_due, ARGV[i + 1], ARGV[i + 2], tonumber(keep)) then
      held = ARGV[i + 1]
      break
    end
    added = added + 1
  end
  call('HINCRBY', key, 'total', added)
  call('HSETNX', key, 'job', name)
  members_entered(batch, queue)
  if not state.closed then keep_open() end
  return held and {'held', held} or {}
end

-- The event that they come after: "succeeded" or "ended". Then jobs as above.
function steps.add_closing_jobs(event, name, queue, delay, at, keep)
  if not state then return {'unknown'} end
  call('SADD', KEY.queues, queue) -- as above
  for i = 10, #ARGV, 3 do
    local payload, id, run = ARGV[i], ARGV[i + 1], ARGV[i + 2]
    local entry = table.concat({batch, queue, delay, at, id, keep, payload}, '\0')
    call('HSET', KEY.closing_jobs, run, entry)
    if id ~= '' then call('SET', KEY.latest .. id, run) end -- found by its id, before it holds it
    call('RPUSH', KEY.closing .. batch .. ':' .. event, run)
    if keep ~= '0' then create_record(run, id, tonumber(keep), queue, stamp(payload, now), now) end
    local number = call('HINCRBY', key, 'closing', 1)
    if number <= CLOSING_JOBS_SHOWN then
      call('HSET', key, 'closing:' .. run, table.concat({number, event, queue, name}, '\0'))
    end
  end
  if state.closed then finish_batch(batch) else keep_open() end
  return {}
end

-- Its time in `batches_due` has come. Returns whether it is abandoned for its silence.
function steps.attend()
  local due = tonumber(call('ZSCORE', KEY.batches_due, batch))
  if not due or due > now then return false end
  call('ZREM', KEY.batches_due, batch)
  if state and not state.closed then
    steps.close('it stayed open for an hour without a new job')
    return true
  end
  finish_batch(batch)
end

-- From here on no member is claimed or added. Returns "yes", "no" if it has finished, or "again".
function steps.cancel()
  if not state then return 'unknown' end
  if state.finished and not state.awaits_retries then return 'no' end
  if state.stopped == 'cancelled' then return 'again' end
  call('HSET', key, 'stopped', 'cancelled')
  if not state.finished then call('SADD', KEY.cancelling_batches, batch) end
  close()
  return 'yes'
end

-- Have the members among these claims stopped: for each, a worker and a ticket.
-- Returns {how many claims were looked at, how many of them are members}.
function steps.stop_members()
  local looked, found = 0, 0
  for i = 4, #ARGV, 2 do
    if not has_budget() then break end
    local entry = read_claim(ARGV[i], ARGV[i + 1])
    looked = looked + 1
    if batch_of(entry) == batch then
      call('HSET', KEY.stopping, ARGV[i] .. '\0' .. ARGV[i + 1], (meta_of(entry)))
      found = found + 1
    end
  end
  return {looked, found}
end

-- These two drop the members in one page of jobs, after so many others from the end.
-- They return how many to skip next time, or nothing at the end.

function steps.drop_delayed(skip)
  if not state or state.finished then return end
  items_left, skip = 100, tonumber(skip) -- as in promote.lua
  while has_budget() do
    local entry = read_delayed(-1 - skip)
    if not entry then return end
    if batch_of(entry) == batch then
      call('ZREM', KEY.delayed, entry)
      call('INCRBY', KEY.removed, 1)
      dropped(entry)
    else
      skip = skip + 1
    end
  end
  return skip
end

function steps.drop_waiting(skip, queue, lane)
  if not state or state.finished or tonumber(skip) > DEEPEST then return end
  local list, MARK, index, members, job = list_of(queue, lane), '\0', -1 - skip, {}, true
  while job and has_budget() do
    job = read_item(list, index)
    if job and batch_of(job) == batch then
      call('LSET', list, index, MARK) -- so that one pass over the list removes them all
      members[#members + 1] = job
    end
    index = index - 1
  end
  if members[1] then
    call('LREM', list, -#members, MARK)
    call('INCRBY', KEY.removed, #members)
  end
  if lane and members[1] then cancelled_in_lane(lane, members) end
  for _, member in ipairs(members) do dropped(member) end
  return job and -1 - index - #members
end

-- The same for the lanes that are among a queue's turns, of which so many have been looked at.
-- Each is emptied while it is the last, so that it leaves the turns without a search. The others
-- move to the front, which after a whole round leaves them in their old order.
function steps.drop_in_turns(looked, queue)
  local turns = KEY.turns .. queue
  items_left = LANE_ITEMS
  while has_budget() do
    if not state or state.finished or tonumber(looked) >= call('LLEN', turns) then return end
    local last = call('LINDEX', turns, -1)
    charge(0)
    steps.drop_waiting(0, queue, lane_of(allowance_in_turn(last), queue))
    if call('LINDEX', turns, -1) == last then
      call('LPUSH', turns, last)
      call('LTRIM', turns, 0, -2)
      looked = looked + 1
    end
  end
  return looked
end

-- The same for the lanes that follow, after so many jobs of the first.
-- Returns {how many lanes are through, how many jobs of the next to skip}.
function steps.drop_in_lanes(skip, queue)
  local through, turns = 0, call('LLEN', KEY.turns .. queue)
  items_left = LANE_ITEMS
  while has_budget() and ARGV[6 + through] do
    skip = steps.drop_waiting(skip, queue, ARGV[6 + through])
    if not skip then through, skip = through + 1, 0 end
    if call('LLEN', KEY.turns .. queue) < turns then charge(8 * turns) end -- it was searched
  end
  return {through, skip}
end

-- No worker holds a member. Any that are left are strays: deleted, or to be dropped when claimed.
function steps.finish_cancelling()
  if state and state.pending > 0 then
    call('HSET', key, 'strays', 1)
    count_members(batch, 'cancelled', state.pending)
  end
  call('SREM', KEY.cancelling_batches, batch)
end

-- The next two act on a search, and take the batch's `entries` from before it.

-- No member is anywhere. Returns how many were pending.
function steps.write_off_members(entries)
  if call('HGET', key, 'entries') ~= entries then return end
  call('HDEL', key, 'strays')
  if state.pending > 0 then
    call('HSETNX', key, 'error', whole(state.pending) .. ' member(s) were deleted from Redis')
    call('HINCRBY', key, 'cancelled', state.pending)
  end
  finish_batch(batch)
  return state.pending
end

-- A member's failure has left the failed list, and not by a retry.
function steps.stop_awaiting_retries(entries)
  if call('HGET', key, 'entries') ~= entries then return end
  call('HSET', key, 'final', 1)
  finish_batch(batch)
end

-- Somebody has deleted its record.
function steps.forget()
  call('ZREM', KEY.batches, batch)
  call('ZREM', KEY.watched_batches, batch)
end

local step = ARGV[2]
if step ~= 'open' and not string.find(step, '^add') then pass_when_full() end
return steps[step](unpack(ARGV, 4, math.min(#ARGV, 9)))

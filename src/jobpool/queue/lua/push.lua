-- Putting a job into its queue or among the delayed ones, and holding its unique id.

-- Wake whoever waits on this list of ours.
local function wake(key)
  if call('LPUSH', key, 1) > 1 then call('LPOP', key) end
end

-- A queue is no longer empty: news for workers that have more queues than they can wait on.
local function announce(queue, length, added)
  if length ~= added then return end
  note_arrival(queue)
  wake(KEY.worker_wakeup)
end

-- Park a job if it states a limit. Returns whether it does.
local function parks(queue, payload)
  local allowance = stated_allowance(payload)
  if allowance then park(allowance, queue, payload) end
  return allowance
end

-- False if something that is no list has the queue's key.
local function append(queue, payload)
  redis.pcall('SADD', KEY.queues, queue)
  if parks(queue, payload) then return true end
  local length = put_last(queue_key(queue), payload)
  announce(queue, length, 1)
  return type(length) == 'number'
end

-- Housekeepers sleep until the first due time that they know of, or until woken. That time has a key
-- of its own, since the set of delayed jobs would tell it only together with a job of any size.
local function set_alarm(due)
  local first = tonumber(call('GET', KEY.next_due))
  if not first or first <= now or due < first then
    call('SET', KEY.next_due, whole(due))
    wake(KEY.scheduler_wakeup)
  end
end

local function schedule(queue, payload, due)
  call('ZADD', KEY.delayed, whole(due), queue .. '\0' .. stamp(payload, due))
  set_alarm(due)
end

local function hold_id(id, run, queue, due)
  call('HSET', KEY.unique, id, place(run, queue, due))
end

-- Add a job that has been held back, and has its record already. Nothing can refuse it.
local function admit(queue, payload, due, id, run)
  due = math.max(due, now)
  if due > now or not append(queue, stamp(payload, now)) then schedule(queue, payload, due) end
  if id ~= '' then hold_id(id, run, queue, due) end
  record_waiting(run, queue, due)
end

local function holder_of(id)
  local entry = call('HGET', KEY.unique, id)
  return entry and string.match(entry, '^%Z*')
end

-- Add one job, with a record if it keeps its result for some milliseconds.
-- If its unique id is held, it is left out, and the latest run of that id is returned.
local function push(queue, payload, due, id, run, keep)
  local holder = id ~= '' and holder_of(id)
  if holder then return read_place(call('HGET', KEY.replacements, id)) or holder end
  due = math.max(due, now)
  if due > now then
    schedule(queue, payload, due)
  else
    local job = stamp(payload, now)
    if not parks(queue, job) then announce(queue, call('RPUSH', queue_key(queue), job), 1) end
  end
  if id ~= '' then hold_id(id, run, queue, due) end
  if keep > 0 then
    create_record(run, id, keep, queue, stamp(payload, due), due)
    call('HSET', KEY.unfinished, run, place(run, queue, due))
  end
  return false
end

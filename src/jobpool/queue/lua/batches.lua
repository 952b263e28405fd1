-- Batches: counting their members, and enqueueing their closing jobs when the last has ended.
--
-- A member is counted by the script that takes its payload out for good. That happens once, however
-- often the job has run.
local DAY = 86400e3 -- in milliseconds
local KEPT_IF_SUCCEEDED, KEPT_OTHERWISE, FINISHED_LISTED = DAY, 30 * DAY, 1000
local closing_left, closing_bytes_left = 50, 1024 * 1024 -- promote.lua has the rest released

-- Nil if there is no such batch. Fields that it lacks are false.
local function read_batch(batch)
  local total, succeeded, failed, cancelled, closed, finished, stopped, final, strays = unpack(
    call('HMGET', KEY.batch .. batch, 'total', 'succeeded', 'failed', 'cancelled', 'closed',
      'finished', 'stopped', 'final', 'strays'))
  return total and {
    pending = total - succeeded - failed - cancelled,
    closed = closed, finished = finished, stopped = stopped, has_strays = strays,
    has_succeeded = succeeded == total and not stopped,
    awaits_retries = failed ~= '0' and cancelled == '0' and not stopped and not final,
  } or nil
end

local function batch_of(job) return (select(4, meta_of(job))) end

local known_cancelled = {[''] = false}
local function is_batch_cancelled(batch)
  if known_cancelled[batch] == nil then
    known_cancelled[batch] = call('HGET', KEY.batch .. batch, 'stopped') == 'cancelled'
  end
  return known_cancelled[batch]
end

-- A closing job is `batch, queue, delay, time, id, keep, payload`, parted by zero bytes.
local function read_closing_job(run)
  return string.match(call('HGET', KEY.closing_jobs, run) or '',
    '^(%Z*)%z(%Z*)%z(%d+)%z(-?%d+)%z(%Z*)%z(%d+)%z(.*)$')
end

-- Enqueue a closing job, or cancel it. Returns whether it was still waiting for its batch.
local function release_closing_job(run, is_wanted)
  local batch, queue, delay, at, id, keep, payload = read_closing_job(run)
  if not batch then return false end
  closing_bytes_left = closing_bytes_left - #payload
  local is_latest = id ~= '' and call('GET', KEY.latest .. id) == run
  if is_latest then call('DEL', KEY.latest .. id) end
  is_wanted = is_wanted and not (id ~= '' and holder_of(id))
  if is_wanted then
    admit(queue, payload, math.max(now + delay, tonumber(at)), id, run)
  elseif keep ~= '0' then
    finish_record(run, is_latest and id or '', tonumber(keep), 'cancelled', CANCELLED)
  end
  call('HDEL', KEY.closing_jobs, run)
  if call('HGET', KEY.batch .. batch, 'closing:' .. run) then
    call('HSET', KEY.batch .. batch, 'released:' .. run, is_wanted and 'enqueued' or 'cancelled')
  end
  return true
end

-- Returns whether none of those that come after this event is left.
local function release_closing_jobs(batch, event, are_wanted)
  local list = KEY.closing .. batch .. ':' .. event
  while closing_left > 0 and closing_bytes_left > 0 do
    local run = call('LPOP', list)
    if not run then return true end
    closing_left = closing_left - 1
    release_closing_job(run, are_wanted)
  end
  return call('EXISTS', list) == 0
end

local function list_as_finished(batch)
  call('HSET', KEY.batch .. batch, 'finished', whole(now))
  call('ZADD', KEY.finished_batches, whole(now), batch)
  call('PEXPIRE', KEY.finished_batches, whole(KEPT_OTHERWISE))
  if call('ZCARD', KEY.finished_batches) > FINISHED_LISTED then
    call('ZREM', KEY.finished_batches, call('ZRANGE', KEY.finished_batches, 0, 0)[1])
  end
  call('ZREM', KEY.batches, batch)
  call('SREM', KEY.cancelling_batches, batch)
end

-- If the batch is closed and has no member pending, do all that follows. It is safe to repeat.
local function finish_batch(batch)
  local state = read_batch(batch)
  if not state or not state.closed or state.pending > 0 then return end
  if not state.finished then list_as_finished(batch) end
  if not ((state.awaits_retries or release_closing_jobs(batch, 'succeeded', state.has_succeeded))
      and release_closing_jobs(batch, 'ended', true)) then
    call('ZADD', KEY.batches_due, whole(now), batch)
    wake(KEY.scheduler_wakeup)
    return
  end
  call('ZREM', KEY.batches_due, batch)
  if state.awaits_retries then return end
  call('HSET', KEY.batch .. batch, 'final', 1)
  if state.has_strays then return end -- only this record keeps them from running
  call('ZREM', KEY.watched_batches, batch)
  local kept = state.has_succeeded and KEPT_IF_SUCCEEDED or KEPT_OTHERWISE
  call('PEXPIRE', KEY.batch .. batch, whole(kept))
end

-- So many members have succeeded, failed or been cancelled.
local function count_members(batch, ending, number)
  local state = batch ~= '' and number > 0 and read_batch(batch)
  if not state or state.finished then return end -- cancelling has counted them already
  call('HINCRBY', KEY.batch .. batch, ending, number)
  if state.pending <= number then finish_batch(batch) end
end

-- A job has been cancelled, and its payload is gone.
local function member_removed(job) count_members(batch_of(job), 'cancelled', 1) end

-- Members have begun to wait for this queue, for the first time or again. That voids any search for
-- them that is under way, since it may have passed their place.
local function members_entered(batch, queue)
  if batch == '' or call('EXISTS', KEY.batch .. batch) == 0 then return end
  call('HSET', KEY.batch .. batch, 'queue:' .. queue, '')
  call('HINCRBY', KEY.batch .. batch, 'entries', 1)
end

-- A failed member is in this queue again.
local function member_retried(batch, queue)
  local key = KEY.batch .. batch
  local failed, created, final = unpack(call('HMGET', key, 'failed', 'created', 'final'))
  if not failed or final then return end
  -- None has failed if this is a copy, as another dashboard's retry leaves behind.
  if failed == '0' then call('HINCRBY', key, 'total', 1) else call('HINCRBY', key, 'failed', -1) end
  members_entered(batch, queue)
  if call('HDEL', key, 'finished') == 1 then
    call('ZADD', KEY.batches, created, batch)
    call('ZREM', KEY.finished_batches, batch)
    call('ZREM', KEY.batches_due, batch)
  end
end

-- Ending a run: its record, its unique id, and the job that waits to replace it.
--
-- A job that cannot be taken out at once is marked in the hash `cancelled`, and is dropped by the
-- next script to meet it. A mark is `phase, queue, time`, as a place is, and its phase one of:
local ASKED = 'asked' -- the caller of cancel() waits to hear; a job that succeeds first stays so
local FINAL = 'final' -- the caller has been told that the job is cancelled
local DROPPED = 'dropped' -- the job is gone, and the caller has yet to hear

local function phase_of(run) return (read_place(call('HGET', KEY.cancelled, run))) end

local function mark(run, phase, queue, due)
  call('HSET', KEY.cancelled, run, place(phase, queue or '', math.max(due or 0, now)))
end

-- The marked job is no more. Returns whether it was marked.
local function clear_mark(run)
  local phase = phase_of(run)
  if phase == ASKED then
    mark(run, DROPPED)
  elseif phase == FINAL then
    call('HDEL', KEY.cancelled, run)
  end
  return phase == ASKED or phase == FINAL
end

-- Take the job that is to follow the running one of this id. Returns its run, queue, due and bytes.
local function take_replacement(id)
  local run, queue, due = read_place(call('HGET', KEY.replacements, id))
  if not run then return end
  local payload = call('HGET', KEY.replacement_jobs, run)
  call('HDEL', KEY.replacements, id)
  call('HDEL', KEY.replacement_jobs, run)
  return run, queue, due, payload
end

local function release_id(id)
  call('HDEL', KEY.unique, id)
  local run, queue, due, payload = take_replacement(id)
  if run then admit(queue, payload, due, id, run) end
end

local function release_id_of(run, id, keep)
  if id ~= '' and holder_of(id) == run then
    if keep == 0 then call('DEL', KEY.latest .. id) end -- it names an earlier run
    release_id(id)
  end
end

local function end_run(run, id, keep, state, result)
  if keep > 0 then finish_record(run, id, keep, state, result) end
  release_id_of(run, id, keep)
end

local function end_as_cancelled(run, id, keep) end_run(run, id, keep, 'cancelled', CANCELLED) end

-- A job that is marked, or whose batch is cancelled, has been taken out of its list. Under a final
-- mark its run has ended before.
local function dropped(job)
  local run, id, keep = meta_of(job)
  if phase_of(run) ~= FINAL then end_as_cancelled(run, id, keep) end
  clear_mark(run)
  member_removed(job)
end

-- The steps of cancelling one job. prefix, step, run, then the step's own arguments.
-- Each returns "yes" or "no" once that is known, and else "running" or "unknown".
local run, steps = ARGV[3], {}

local function ask_to_stop(claim)
  mark(run, ASKED)
  call('HSET', KEY.stopping, claim, run)
  return 'running'
end

-- The job's unique id if known, its likely queue, and whether it is sure to have had a record.
function steps.begin(id, queue, had_record)
  local phase = phase_of(run)
  if phase == FINAL then return 'no' end
  if phase == DROPPED then return steps.hear() end -- an earlier call was cut off

  local claim = call('HGET', KEY.running, run)
  if claim then return ask_to_stop(claim) end
  if release_closing_job(run, false) then return 'yes' end

  local state, recorded_id, finished =
    unpack(call('HMGET', KEY.record .. run, 'state', 'id', 'finished'))
  if finished then return 'no' end
  if state then id = recorded_id or '' end
  local replacement = call('HGET', KEY.replacement_jobs, run)
  if replacement then
    cancel_replacement((select(2, meta_of(stamp(replacement, now)))))
    return 'yes'
  end

  local holder, its_queue, due = read_place(
    call('HGET', KEY.unfinished, run) or id ~= '' and call('HGET', KEY.unique, id))
  if holder == run then
    cancel_waiting(id, run, its_queue, due)
    return 'yes'
  end
  if id ~= '' or had_record == '1' then return 'no' end

  local found_id, keep = remove_nearby(run, queue, 0)
  if found_id then
    end_as_cancelled(run, found_id, keep)
    call('HDEL', KEY.cancelled, run)
    return 'yes'
  end
  mark(run, ASKED) -- so that it cannot slip past the search
  return 'unknown'
end

function steps.hear()
  local phase = phase_of(run)
  if phase == ASKED then return 'running' end
  if phase == DROPPED then call('HDEL', KEY.cancelled, run) end
  return phase == DROPPED and 'yes' or 'no'
end

-- The search has found the job at this worker and ticket.
function steps.stop(worker, ticket)
  if phase_of(run) == ASKED and call('HGET', KEY.held .. worker, ticket) then
    return ask_to_stop(worker .. '\0' .. ticket)
  end
  return steps.give_up()
end

-- The search has found it in this queue or a lane of it, at this index, or else at this due time.
function steps.remove(queue, index, due, id, keep, lane)
  if phase_of(run) ~= ASKED then return steps.hear() end
  local job = index ~= '' and read_item(list_of(queue, lane), index)
  if job and is_run(job, run) and remove_waiting(queue, lane, index, job) then
    end_as_cancelled(run, id, tonumber(keep))
  else
    mark(run, FINAL, queue, tonumber(due))
    if remove_nearby(run, queue, tonumber(due), lane) then clear_mark(run) end
    end_as_cancelled(run, id, tonumber(keep))
    return 'yes'
  end
  call('HDEL', KEY.cancelled, run)
  return 'yes'
end

-- The job is nowhere.
function steps.give_up()
  if phase_of(run) == ASKED then call('HDEL', KEY.cancelled, run) end
  return steps.hear()
end

-- The job is slow to stop, and the caller waits no longer.
function steps.insist()
  if phase_of(run) ~= ASKED then return steps.hear() end
  mark(run, FINAL)
  return 'yes'
end

pass_when_full()
return steps[ARGV[2]](unpack(ARGV, 4))

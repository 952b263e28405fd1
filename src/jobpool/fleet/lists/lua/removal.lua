-- Jobs have been taken out for good, of this lane if any. Returns a letter for each: "d", or "g"
-- if it had been cancelled before. Ending a job may enqueue others, so this comes last.
local function end_removed(jobs, lane)
  local letters = {}
  if lane ~= '' then cancelled_in_lane(lane, jobs) end
  for i, job in ipairs(jobs) do
    letters[i] = phase_of((meta_of(job))) == FINAL and 'g' or 'd'
    dropped(job)
  end
  return letters
end

-- Only a pool can store that a task of Celery's was revoked, so its message is kept for one.
local function keep_for_celery(list_name, job)
  if not string.find(prefix, 'celery%-jobpool:$') then return end
  local queue, WEEK = string.match(list_name, '^[^\31]*'), 604800000
  call('RPUSH', KEY.cancelled_tasks .. queue, job)
  call('PEXPIRE', KEY.cancelled_tasks .. queue, WEEK)
  call('SADD', KEY.cancelled_queues, queue)
  call('PEXPIRE', KEY.cancelled_queues, WEEK)
end

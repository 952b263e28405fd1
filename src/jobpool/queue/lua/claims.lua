-- The jobs that a worker holds, by ticket number, and its lease on them.
pass_when_full()

local PAGE_BYTES = 1024 * 1024 -- a script reads no job after the one that takes it past this

local function renew_lease(worker, lease)
  show_worker(worker, call('ZADD', KEY.leases, whole(now + lease), worker) == 1)
end

-- A held job is "second of the claim, queue, payload", parted by zero bytes.
-- Returns the queue, where the payload starts, and the second. A copy of the payload is costly.
local function unwrap(entry)
  local _, stop, second, queue = string.find(entry, '^(%d+)%z(%Z*)%z')
  return queue, stop + 1, second
end

-- Make what dashboards show agree with what the worker holds. This reads one job.
local function refresh_shown_job(worker)
  local entry = call('HRANDFIELD', KEY.held .. worker, 1, 'WITHVALUES')[2]
  if entry then show_job(worker, entry, unwrap(entry)) else hide_job(worker) end
end

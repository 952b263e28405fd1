-- Settle one page of a worker's jobs with no claim: for a housekeeper, or because they are large.
-- prefix, worker, why, then outcomes. Why is "alive", "dead" (seen on this host) or "silent".
-- A call without outcomes ends the pages. It updates the worker's records, and returns whether the
-- worker is now forgotten, which it is not while it holds any job.
local worker, why = ARGV[2], ARGV[3]

if why == 'silent' then
  local expiry = call('ZSCORE', KEY.leases, worker)
  if not expiry or tonumber(expiry) > now then return false end -- settled or heard from meanwhile
end

if ARGV[4] then
  outcomes().settle(worker, 4)
  return false
end
if why == 'alive' or call('EXISTS', KEY.held .. worker) == 1 then
  refresh_shown_job(worker)
  return false
end
hide_worker(worker)
call('DEL', KEY.checkpoints .. worker)
call('HDEL', KEY.tickets, worker)
call('ZREM', KEY.leases, worker)
return true

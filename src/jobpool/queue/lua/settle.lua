-- A housekeeper settles jobs in a worker's place.
-- prefix, worker, why, then outcomes. Why is "alive", "dead" (seen on this host) or "silent".
-- Returns whether the worker is now forgotten, which it is not while it holds any other job.
local worker, why = ARGV[2], ARGV[3]

if why == 'silent' then
  local expiry = call('ZSCORE', own .. 'beats', worker)
  if not expiry or tonumber(expiry) > now then return false end -- settled or heard from meanwhile
end

settle(worker, 4)
if why == 'alive' or call('EXISTS', held_by(worker)) == 1 then
  refresh_working(worker)
  return false
end
forget(worker)
return true

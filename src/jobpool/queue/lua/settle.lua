-- A housekeeper settles jobs in a worker's place.
-- prefix, worker, why, then outcomes. Why is "alive", "dead" (seen on this host) or "silent".
local worker, why = ARGV[2], ARGV[3]

if why == 'silent' then
  local expiry = call('ZSCORE', own .. 'beats', worker)
  if not expiry or tonumber(expiry) > now then return 0 end -- settled, or heard from, meanwhile
end

settle(worker, 4)
if why ~= 'alive' and call('EXISTS', held_by(worker)) == 0 then
  forget(worker)
else
  refresh_working(worker)
end
return 1

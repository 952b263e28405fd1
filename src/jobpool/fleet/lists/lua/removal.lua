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

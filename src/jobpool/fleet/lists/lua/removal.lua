-- A job has been taken out for good. Returns false if it had been cancelled before.
local function end_removed(job)
  local run, id, keep = meta_of(job)
  local phase = phase_of(run)
  if phase ~= FINAL then end_as_cancelled(run, id, keep) end
  clear_mark(run)
  return phase ~= FINAL
end

-- Most often no job is marked as cancelled, none is parked, and the worker has no slot of a limit.
-- One look tells all three, since EXISTS counts a key as often as it is named.
local any_marks, any_parked, any_slots
do
  local parked, slots = KEY.parked_counts, KEY.slots .. ARGV[2]
  local found = call('EXISTS', KEY.cancelled, parked, parked, slots, slots, slots, slots)
  any_marks, any_parked, any_slots = found % 2 == 1, found % 4 >= 2, found >= 4
end

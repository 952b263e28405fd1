-- Most often no job is marked as cancelled, none is parked, and the worker has no slot of a limit.
-- One look tells all three, since EXISTS counts a key as often as it is named. A queue's list
-- that is next after the last parked job counts with those, so that its entry is removed.
local any_marks, any_parked, any_slots
do
  local slots, parked, owed = KEY.slots .. ARGV[2], KEY.parked_counts, KEY.list_is_next
  local found = call('EXISTS', KEY.cancelled, slots, slots,
    parked, parked, parked, parked, owed, owed, owed, owed)
  any_marks, any_slots, any_parked = found % 2 == 1, found % 4 >= 2, found >= 4
end

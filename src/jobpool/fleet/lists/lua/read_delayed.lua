-- Read on among the delayed jobs. prefix, a due time, how many of that time to skip, the most jobs.
-- Returns {the due time and the skip of each, and of the next if there is one; the entries}.
local first, most = rank_of(ARGV[2]) + ARGV[3], tonumber(ARGV[4])
local positions, entries, last, its_rank = {}, {}, nil, nil

for rank = first, math.huge do
  local entry, due = unpack(call('ZRANGE', KEY.delayed, whole(rank), whole(rank), 'WITHSCORES'))
  if not entry then break end
  if due ~= last then last, its_rank = due, last and rank or rank_of(due) end
  positions[#positions + 1] = {tonumber(due), rank - its_rank}
  if #entries == most or not has_budget() then break end
  charge(#entry)
  entries[#entries + 1] = entry
end
return {positions, entries}

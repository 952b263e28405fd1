-- Read one page of the jobs that a worker holds.
-- prefix, worker, then tickets. Returns {entry, cursor} for each of the first tickets. The entry
-- of one that is gone is nil, as is the cursor of one that has made no checkpoint.
local held, entries, bytes = KEY.held .. ARGV[2], {}, 0
for i = 3, #ARGV do
  local entry = call('HGET', held, ARGV[i])
  local cursor = call('HGET', KEY.checkpoints .. ARGV[2], ARGV[i])
  entries[i - 2], bytes = {entry, cursor}, bytes + #(entry or '') + #(cursor or '')
  if bytes > PAGE_BYTES then break end
end
return entries

-- Read one page of the jobs that a worker holds.
-- prefix, worker, then tickets. Returns the entries of the first tickets, nil for one that is gone.
local held, entries, bytes = KEY.held .. ARGV[2], {}, 0
for i = 3, #ARGV do
  local entry = call('HGET', held, ARGV[i])
  entries[i - 2], bytes = entry, bytes + (entry and #entry or 0)
  if bytes > PAGE_BYTES then break end
end
return entries

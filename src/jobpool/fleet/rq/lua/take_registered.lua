-- Take jobs out of a registry. prefix, registry, its queue, "enqueue", "cancel" or "delete", the
-- queue that they go to, then the ids.
-- Returns a letter for each: "d" done, "g" not there, "l" under one of RQ's rate limits.
local registry, letters = prefix .. ARGV[2] .. ':' .. ARGV[3], {}
local act = ({enqueue = enqueue, cancel = cancel, delete = delete})[ARGV[4]]

pass_when_full()
for i = 6, #ARGV do
  local id, letter = ARGV[i], 'g'
  if call('ZSCORE', registry, id) then
    if is_limited(id) and act ~= delete then
      letter = 'l'
    else
      if call('EXISTS', job_key(id)) == 1 then
        act(id, ARGV[5])
        letter = 'd'
      end
      call('ZREM', registry, id)
    end
  end
  letters[i - 5] = letter
end
return table.concat(letters)

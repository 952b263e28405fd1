-- Delete fields of one of our hashes, each only if it still has the value that the caller saw.
-- prefix, hash, then fields and values. Returns how many were deleted.
local hash, deleted = ARGV[2], 0
for i = 3, #ARGV, 2 do
  if call('HGET', hash, ARGV[i]) == ARGV[i + 1] then
    deleted = deleted + call('HDEL', hash, ARGV[i])
  end
end
return deleted

-- prefix, an item that promote_foreign.lua set aside, its failure record.
pass_when_full()
if call('LINDEX', KEY.misdirected, 0) == ARGV[2] then
  call('RPUSH', KEY.failed, ARGV[3])
  call('LPOP', KEY.misdirected)
end

-- prefix, an item that promote.lua set aside, its failure record.
pass_when_full()
if call('LINDEX', own .. 'misdirected', 0) == ARGV[2] then
  call('RPUSH', prefix .. 'failed', ARGV[3])
  call('LPOP', own .. 'misdirected')
end

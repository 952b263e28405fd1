-- Announce those of some queues that have jobs. prefix, then the queues.
pass_when_full()
for i = 2, #ARGV do
  if call('EXISTS', queue_key(ARGV[i]), KEY.turns .. ARGV[i]) > 0 then announce(ARGV[i], 1, 1) end
end

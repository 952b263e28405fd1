-- Renew the leases of living workers. prefix, lease, then the workers.
-- Returns {the tickets that each holds, workers of any pool that have gone silent}.
local lease, tickets = tonumber(ARGV[2]), {}
for i = 3, #ARGV do
  renew_lease(ARGV[i], lease)
  tickets[i - 2] = call('HKEYS', KEY.held .. ARGV[i])
  if not tickets[i - 2][1] then hide_job(ARGV[i]) end
end
return {tickets, expired_leases(KEY.leases, now, lease)}

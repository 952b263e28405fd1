-- A page of the pools' reports. prefix, the rank to start at.
-- Returns {now, the reports, the rank to go on at or false}.
local rank, reports = tonumber(ARGV[2]), {}
-- By name, since heartbeats keep changing the order by score.
local pools = call('ZRANGEBYSCORE', KEY.pools, whole(now), '+inf')
table.sort(pools)
while rank < #pools and has_budget() do
  rank = rank + 1
  local report = call('HGET', KEY.pool_reports, pools[rank]) or ''
  reports[#reports + 1] = report
  charge(#report)
end
return {now, reports, rank < #pools and rank}

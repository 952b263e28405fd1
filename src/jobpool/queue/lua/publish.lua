-- Store a pool's report, add its news to the history, and forget pools that have long been silent.
-- prefix, pool, report or '' to withdraw it, lease, the news's number, figures or '', deploy or ''.
local pool, report, lease, number, figures, deploy = unpack(ARGV, 2)
local LEASES_LISTED, LONGEST_LISTED = 10, 86400 * 1000000

local function forget(id)
  call('HDEL', KEY.pool_reports, id)
  call('ZREM', KEY.pools, id)
end

pass_when_full() -- all this has a fixed size, and a full Redis is when pools must be seen

if figures ~= '' or deploy ~= '' then
  local last = call('HGET', KEY.pool_reports, pool) or ''
  if string.match(last, '^%d+%z%d+%z(%d+)') ~= number then
    if figures ~= '' then add_figures(cjson.decode(figures)) end
    if deploy ~= '' then add_deploy(deploy) end
  end
end

if report == '' then
  forget(pool)
else
  call('ZADD', KEY.pools, whole(now + math.min(LEASES_LISTED * lease, LONGEST_LISTED)), pool)
  call('HSET', KEY.pool_reports, pool, table.concat({whole(now), lease, number, report}, '\0'))
end

-- The second range has those from before the clock was set back.
for _, range in ipairs({{'-inf', whole(now)}, {whole(now + LONGEST_LISTED + 1), '+inf'}}) do
  for _, id in ipairs(call('ZRANGEBYSCORE', KEY.pools, range[1], range[2], 'LIMIT', 0, 100)) do
    forget(id)
  end
end

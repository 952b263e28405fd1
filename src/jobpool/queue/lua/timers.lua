-- The timers of limits. Their keys have no expiry of Redis's, which would let it evict them.
local TIMERS_AT_ONCE = 200

local function take_due(key)
  local due = call('ZRANGEBYSCORE', key, '-inf', whole(now), 'LIMIT', 0, TIMERS_AT_ONCE)
  if due[1] then call('ZREM', key, unpack(due)) end
  return due
end

-- Wake the lanes whose time has come, and delete what idle allowances have left.
-- Returns when there is more to wake or, if that is now, to delete; or nil.
local function run_timers()
  if call('EXISTS', KEY.limit_timers, KEY.limit_expiries) == 0 then return end
  for _, allowance in ipairs(take_due(KEY.limit_timers)) do wake_lane(allowance) end
  local expired = take_due(KEY.limit_expiries)
  if expired[1] then call('DEL', unpack(expired)) end
  if #expired == TIMERS_AT_ONCE then return now end
  return tonumber(call('ZRANGE', KEY.limit_timers, 0, 0, 'WITHSCORES')[2])
end

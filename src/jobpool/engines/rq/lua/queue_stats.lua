-- ARGV: prefix, prefix of queue keys, prefix of job keys, then each queue's name
-- Returns {waiting, when the first was enqueued, scheduled, when the first is due, failed} for each.
local SCHEDULER_PAGE = 1000 -- RQ's scheduler looks no further in a round

-- RQ 1 never removes the id of a deleted job from the registry, so those are passed over.
local function first_due(scheduled)
  for rank = 0, SCHEDULER_PAGE do
    local id, due = unpack(call('ZRANGE', scheduled, rank, rank, 'WITHSCORES'))
    due = tonumber(due) or false
    if not id or due > second or rank == SCHEDULER_PAGE or call('EXISTS', ARGV[3] .. id) == 1 then
      return due
    end
  end
end

local found = {}
for index = 4, #ARGV do
  local name = ARGV[index]
  local queue, scheduled = ARGV[2] .. name, prefix .. 'scheduled:' .. name
  local first = call('LINDEX', queue, 0)
  found[#found + 1] = {
    call('LLEN', queue),
    first and call('HGET', ARGV[3] .. first, 'enqueued_at') or '',
    call('ZCARD', scheduled),
    first_due(scheduled),
    call('ZCARD', prefix .. 'failed:' .. name),
  }
end
return found

-- What all formats have in common.

-- The queue that a list belongs to; see SUFFIX in keys.py.
local function queue_of(name) return string.match(name, '^[^\31]*') end

-- Payloads come with their last field, the due time, left open, so that Redis's clock fills it.
local function stamp(payload, due) return payload .. whole(due) .. '}}' end

-- A queue may have a job again. That is noted only among so many (MANY in listed.py) that claims do
-- not look at each.
local function note_arrival(queue)
  if (tonumber(redis.pcall('SCARD', KEY.queues)) or 0) > 128 then
    call('ZADD', KEY.arrivals, whole(now), queue)
  end
end

local function is_paused()
  local flag = redis.pcall('GET', KEY.pause_all)
  return type(flag) == 'string' and string.find(string.lower(flag), '^%s*true%s*$')
end

-- Every script starts with this file, and takes the key prefix as its first argument.
--
-- Scripts do not roll back, so a job is always written to its next place before it leaves the
-- last. Payloads are never decoded and encoded again: cjson damages large integers and [].
local call, prefix = redis.call, ARGV[1]
local own = prefix .. 'jobpool:'

local time = call('TIME')
local now = time[1] * 1000000 + time[2] -- in microseconds, as all our times are

-- Lua would write a large number with an exponent.
local function whole(number) return string.format('%d', number) end

-- A full Redis judges a script by its first write. One that cannot add memory lets the rest pass.
local function pass_when_full() call('DEL', own .. 'nothing') end

-- Wake whoever waits on this list of ours.
local function ring(name)
  if call('LPUSH', own .. name, 1) > 1 then call('LPOP', own .. name) end
end

-- A queue is no longer empty: news for workers that have more queues than they can wait on.
local function announce(length, added)
  if length == added then ring('bell') end
end

-- Payloads come with their last field, the due time, left open, so that Redis's clock fills it.
local function close(payload, due) return payload .. whole(due) .. '}}' end

-- False if something that is no list has the queue's key.
local function append(queue, payload)
  redis.pcall('SADD', prefix .. 'queues', queue)
  local length = redis.pcall('RPUSH', prefix .. 'queue:' .. queue, payload)
  announce(length, 1)
  return type(length) == 'number'
end

local function schedule(queue, payload, due)
  call('ZADD', own .. 'delayed', whole(due), queue .. '\0' .. close(payload, due))
  -- Housekeepers sleep until the first due time that they know of, or until the alarm. That time
  -- has a key of its own, since the set would tell it only together with a job of any size.
  local first = tonumber(call('GET', own .. 'next_due'))
  if not first or first <= now or due < first then
    call('SET', own .. 'next_due', whole(due))
    ring('alarm')
  end
end

local function hold_id(id, run, queue, due)
  call('HSET', own .. 'unique', id, run .. '\0' .. queue .. '\0' .. whole(due))
end

local function holder_of(id)
  local entry = call('HGET', own .. 'unique', id)
  return entry and string.match(entry, '^%Z*')
end

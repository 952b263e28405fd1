-- What Redis knows of a worker: Resque's records, and the jobs it holds by ticket number.
pass_when_full()

local PAGE_BYTES = 1024 * 1024 -- a script reads no job after the one that takes it past this
local LARGEST_SHOWN = 64 * 1024 -- of a larger job, Resque's "working on" record has only the name

local function held_by(worker) return own .. 'held:' .. worker end

-- Redis's Lua has no os.date. Years count from March here, which puts the leap day last.
local function utc(pattern, epoch)
  local floor = math.floor
  local days, rest = floor(epoch / 86400) + 719468, epoch % 86400
  local era, day = floor(days / 146097), days % 146097
  local year = floor((day - floor(day / 1460) + floor(day / 36524) - floor(day / 146096)) / 365)
  day = day - (365 * year + floor(year / 4) - floor(year / 100))
  local month = floor((5 * day + 2) / 153)
  return string.format(pattern, era * 400 + year + (month > 9 and 1 or 0), (month + 2) % 12 + 1,
    day - floor((153 * month + 2) / 5) + 1, floor(rest / 3600), floor(rest / 60) % 60, rest % 60)
end
local ISO = '%04d-%02d-%02dT%02d:%02d:%02d'

local function beat(worker, patience)
  if call('ZADD', own .. 'beats', whole(now + patience), worker) == 1 then
    call('SET', prefix .. 'worker:' .. worker .. ':started',
      utc('%04d-%02d-%02d %02d:%02d:%02d +0000', time[1]), 'NX')
  end
  call('SADD', prefix .. 'workers', worker)
  call('HSET', prefix .. 'workers:heartbeat', worker, utc(ISO .. '+00:00', time[1]))
end

local function forget(worker)
  call('DEL', prefix .. 'worker:' .. worker, prefix .. 'worker:' .. worker .. ':started',
    prefix .. 'stat:processed:' .. worker, prefix .. 'stat:failed:' .. worker)
  call('SREM', prefix .. 'workers', worker)
  call('HDEL', prefix .. 'workers:heartbeat', worker)
  call('HDEL', own .. 'tickets', worker)
  call('ZREM', own .. 'beats', worker)
end

-- A held job is "second of the claim, queue, payload", parted by zero bytes.
-- Returns the queue, where the payload starts, and the second. A copy of the payload is costly.
local function unwrap(entry)
  local _, stop, second, queue = string.find(entry, '^(%d+)%z(%Z*)%z')
  return queue, stop + 1, second
end

-- The payload that begins at `start` of `text`, as dashboards are to show it.
local function shown(text, start)
  local payload, size = string.sub(text, start, start + LARGEST_SHOWN), #text - start + 1
  if size > LARGEST_SHOWN then
    local name = string.match(payload, '^%s*{%s*"class"%s*:%s*("[^"\\]*")') or '"?"'
    return '{"class":' .. name .. ',"args":["(' .. whole(size) .. ' bytes)"]}'
  end
  return string.find(payload, '^%s*{') and payload or '{"class":"?","args":[]}'
end

-- Resque's record, and then `worker` as host:pid, by which node-resque files it.
local function show_working(worker, text, queue, start, second)
  call('SET', prefix .. 'worker:' .. worker, '{"queue":' .. cjson.encode(queue) .. ',"run_at":"'
    .. utc(ISO .. 'Z', second) .. '","payload":' .. shown(text, start)
    .. ',"worker":' .. cjson.encode(string.match(worker, '^[^:]*:?[^:]*')) .. '}')
end

-- Make Resque's "working on" record agree with what the worker holds. This reads one job.
local function refresh_working(worker)
  local entry = call('HRANDFIELD', held_by(worker), 1, 'WITHVALUES')[2]
  if entry then
    show_working(worker, entry, unwrap(entry))
  else
    call('DEL', prefix .. 'worker:' .. worker)
  end
end

local function count(worker, stat, number)
  if number == 0 then return end
  redis.pcall('INCRBY', prefix .. 'stat:' .. stat, number)
  redis.pcall('INCRBY', prefix .. 'stat:' .. stat .. ':' .. worker, number)
end

-- Carry out the outcomes in ARGV from `first` on; outcome.py describes their fields.
-- A ticket that is no longer held changes nothing, so repeats and late answers are harmless.
local function settle(worker, first)
  local held = held_by(worker)
  for i = first, #ARGV, 9 do
    local ticket, to, tally, data, delay, id, run, result, keep = unpack(ARGV, i, i + 8)
    local entry = to ~= 'done' and call('HGET', held, ticket) -- a finished job need not be read
    local queue, start
    if entry then
      queue, start = unwrap(entry)
      if to == 'back' then
        call('LPUSH', prefix .. 'queue:' .. queue, data ~= '' and data or string.sub(entry, start))
        redis.pcall('HINCRBY', own .. 'taken', queue, -1)
      elseif to == 'later' then
        schedule(queue, data, now + delay)
      elseif to == 'failed' then
        call('RPUSH', prefix .. 'failed',
          '{"failed_at":"' .. utc('%04d/%02d/%02d %02d:%02d:%02d UTC', time[1]) .. '",' .. data)
      end
    end

    if call('HDEL', held, ticket) == 1 then
      if id ~= '' and holder_of(id) == run then
        if to == 'later' then
          hold_id(id, run, queue, now + delay)
        else
          call('HDEL', own .. 'unique', id)
        end
      end
      if result ~= '' then
        call('LPUSH', own .. 'result:' .. run, result)
        call('PEXPIRE', own .. 'result:' .. run, keep)
      end
      count(worker, 'processed', tally ~= '' and 1 or 0)
      count(worker, 'failed', tally == 'failed' and 1 or 0)
    end
  end
end

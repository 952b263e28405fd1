-- The records of jobs that keep their result, from the enqueue to the end.
--
-- Most get by with eight fields, past which Redis would rebuild each one's table. So `id` is there
-- only if the job has one, and `attempts` and `started` only from the second attempt on.
local ATTEMPTS_KEPT = 100
local now_text = whole(now)
local CANCELLED = '{"failure":{"exception":"JobCancelled","error":"the job was cancelled"}}'

local function milliseconds(seconds)
  seconds = tonumber(seconds) or 0
  return seconds > 0 and math.ceil((seconds < 1e10 and seconds or 1e10) * 1000) or 0
end

-- The run, unique id, milliseconds to keep the result, and batch of the job at the end of `text`.
-- What it lacks is empty or 0. Its arguments are not decoded.
local function meta_of(text)
  local at = string.find(text, '"jobpool":{"run":"', -200, true)
  if at then -- quickly, if it has one field besides its run and due time
    local run, name, value = string.match(text, '^(%w+)","(%a+)":"?([^"\\]*)"?,"at":%d+}}$', at + 18)
    if run then
      return run, name == 'id' and value or '', name == 'keep' and milliseconds(value) or 0,
        name == 'batch' and value or ''
    end
  end
  local plain = string.match(text, '"run":"(%w+)","at":%d+}}$', at or -80)
  if plain or string.sub(text, -2) ~= '}}' then return plain or '', '', 0, '' end

  local field, starts = ',"jobpool":{', {}
  at = string.find(text, field, -2048, true) or string.find(text, field, 1, true)
  while at do
    starts[#starts + 1], at = at, string.find(text, field, at + 1, true)
  end
  for i = #starts, math.max(#starts - 7, 1), -1 do -- if it is nested, the rest is no JSON
    local readable, rest = pcall(cjson.decode, '{' .. string.sub(text, starts[i] + 1))
    local meta = readable and rest.jobpool
    if type(meta) == 'table' and type(meta.run) == 'string' then
      return meta.run, type(meta.id) == 'string' and meta.id or '', milliseconds(meta.keep),
        type(meta.batch) == 'string' and meta.batch or ''
    end
  end
  return '', '', 0, ''
end

-- Where a job waits, as the hashes `unique` and `unfinished` have it.
local function place(run, queue, due) return run .. '\0' .. queue .. '\0' .. whole(due) end

local function read_place(entry)
  local run, queue, due = string.match(entry or '', '^(%Z*)%z(%Z*)%z(%d+)$')
  return run, queue, tonumber(due)
end

local function create_record(run, id, keep, queue, job, due)
  call('HSET', KEY.record .. run, 'job', job, 'keep', whole(keep), 'queue', queue,
    'state', 'waiting', 'enqueued', now_text, 'due', whole(due))
  if id ~= '' then call('HSET', KEY.record .. run, 'id', id) end
end

-- The job is in its queue or among the delayed ones.
local function record_waiting(run, queue, due)
  if call('EXISTS', KEY.record .. run) == 0 then return end
  call('HSET', KEY.record .. run, 'state', 'waiting', 'queue', queue, 'due', whole(due))
  call('HSET', KEY.unfinished, run, place(run, queue, due))
end

-- For a job that comes back after its end, or from a producer that writes no record.
-- Returns the bytes that it has copied.
local function reopen_record(run, id, keep, queue, job)
  local key = KEY.record .. run
  local fields = call('HGETALL', key)
  call('DEL', key, KEY.result .. run) -- and with it the expiry: the documented ACL has no PERSIST
  if fields[1] then
    call('HSET', key, unpack(fields))
    call('HDEL', key, 'finished')
  else
    create_record(run, id, keep, queue, job, now)
  end
  record_waiting(run, queue, now)
  return #table.concat(fields)
end

local function begin_attempt(run, id, keep, queue, job, worker)
  local key = KEY.record .. run
  local state, finished, before, first =
    unpack(call('HMGET', key, 'state', 'finished', 'attempts', 'attempt:1'))
  if finished or not state then reopen_record(run, id, keep, queue, job) end
  local start = now_text .. '\0' .. worker
  if not (before or first) then return call('HSET', key, 'state', 'running', 'attempt:1', start) end
  local number = (before or 1) + 1
  call('HSET', key, 'state', 'running', 'attempts', number, 'attempt:' .. number, start)
  if not before then call('HSET', key, 'started', string.match(first, '^%d+')) end
  local dropped = number - ATTEMPTS_KEPT
  if dropped > 0 then call('HDEL', key, 'attempt:' .. dropped, 'error:' .. dropped) end
end

-- `error` is JSON. Empty, it says that the claimed job never began.
local function end_attempt(run, error)
  local key = KEY.record .. run
  local state, number = unpack(call('HMGET', key, 'state', 'attempts'))
  if state ~= 'running' then return end
  if error ~= '' then
    call('HSET', key, 'error:' .. (number or 1), error)
  else
    call('HDEL', key, 'attempt:' .. (number or 1))
    if number then call('HINCRBY', key, 'attempts', -1) end
  end
end

-- Store the result, which wakes those who wait for it. It and the record expire together.
local function store_ending(run, id, keep, state, result)
  local key, result_key = KEY.record .. run, KEY.result .. run
  if result ~= '' then
    call('LPUSH', result_key, result)
    call('PEXPIRE', result_key, keep)
  end
  if call('PEXPIRE', key, keep) == 1 then
    call('HSET', key, 'state', state, 'finished', now_text)
  end
  if id ~= '' then call('SET', KEY.latest .. id, run, 'PX', keep) end
end

local function finish_record(run, id, keep, state, result)
  store_ending(run, id, whole(keep), state, result)
  call('HDEL', KEY.unfinished, run)
end

-- The records of jobs that keep their result, from the enqueue to the end.
local ATTEMPTS_KEPT = 100
local now_text = whole(now)
local CANCELLED = '{"failure":{"exception":"JobCancelled","error":"the job was cancelled"}}'

local function milliseconds(seconds)
  return math.ceil(math.min(math.max(tonumber(seconds) or 0, 0), 1e10) * 1000)
end

-- The run, unique id, milliseconds to keep the result, and batch of the job at the end of `text`.
-- What it lacks is empty or 0. Its arguments are not decoded.
local function meta_of(text)
  local plain = string.match(text, '"run":"(%w+)","at":%d+}}$', -80)
  if plain or string.sub(text, -2) ~= '}}' then return plain or '', '', 0, '' end
  local at = string.find(text, '"jobpool":{"run":"', -112, true)
  if at then
    local run, seconds = string.match(text, '^(%w+)","keep":([%d.]+),"at":%d+}}$', at + 18)
    if run then return run, '', milliseconds(seconds), '' end
    local member, batch = string.match(text, '^(%w+)","batch":"(%w+)","at":%d+}}$', at + 18)
    if member then return member, '', 0, batch end
  end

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
  call('HSET', KEY.record .. run, 'job', job, 'id', id, 'keep', whole(keep), 'queue', queue,
    'state', 'waiting', 'enqueued', now_text, 'due', whole(due))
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
  local state, finished, before = unpack(call('HMGET', key, 'state', 'finished', 'attempts'))
  if finished or not state then reopen_record(run, id, keep, queue, job) end
  local start, number = now_text .. '\0' .. worker, (before or 0) + 1
  if number == 1 then
    call('HSET', key, 'state', 'running', 'attempts', '1', 'attempt:1', start, 'started', now_text)
  else
    call('HSET', key, 'state', 'running', 'attempts', number, 'attempt:' .. number, start)
  end
  local dropped = number - ATTEMPTS_KEPT
  if dropped > 0 then call('HDEL', key, 'attempt:' .. dropped, 'error:' .. dropped) end
end

-- `error` is JSON. Empty, it says that the claimed job never began.
local function end_attempt(run, error)
  local key = KEY.record .. run
  local state, number = unpack(call('HMGET', key, 'state', 'attempts'))
  if state ~= 'running' then return end
  if error == '' then
    call('HDEL', key, 'attempt:' .. number)
    if call('HINCRBY', key, 'attempts', -1) == 0 then call('HDEL', key, 'started') end
  else
    call('HSET', key, 'error:' .. number, error)
  end
end

-- Store the result, which wakes those who wait for it. It and the record expire together.
local function finish_record(run, id, keep, state, result)
  local key = KEY.record .. run
  keep = whole(keep)
  if result ~= '' then
    call('LPUSH', KEY.result .. run, result)
    call('PEXPIRE', KEY.result .. run, keep)
  end
  if call('PEXPIRE', key, keep) == 1 then
    call('HSET', key, 'state', state, 'finished', now_text)
  end
  call('HDEL', KEY.unfinished, run)
  if id ~= '' then call('SET', KEY.latest .. id, run, 'PX', keep) end
end

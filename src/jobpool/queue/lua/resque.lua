-- Resque's format: its queues, and the records that its dashboards show. Another format defines
-- the same functions.
local ISO = '%04d-%02d-%02dT%02d:%02d:%02d'
local LARGEST_SHOWN = 64 * 1024 -- of a larger job, the "working on" record has only the name

local function queue_key(queue) return KEY.queue .. queue end

-- The job that has so many before it. A key that is no list gives an error table.
local function job_at(key, index) return redis.pcall('LINDEX', key, index) end

local function remove_first(key, count) call('LTRIM', key, count, -1) end

local function put_first(key, payload) return call('LPUSH', key, payload) end

-- Returns the list's length, or an error table.
local function put_last(key, payload) return redis.pcall('RPUSH', key, payload) end

-- The list that a delayed job of this queue joins.
local function list_when_due(queue, _payload) return queue end

-- Quickly, whether a job of ours has nothing but its run and due time.
local function is_bare(payload)
  local _, stop = string.find(payload, '"jobpool":{"run":"', -80, true)
  return stop and string.find(payload, '^[^"]*","at"', stop + 1)
end

-- Whether a job may be claimed before its turn, going by a text from the worker.
local function may_prefetch(_payload, _text) return true end

local function decoded(payload)
  local readable, job = pcall(cjson.decode, payload)
  return readable and type(job) == 'table' and job or {}
end

-- The name by which a worker's rules know a job, or nil.
local function name_of(payload)
  local name = string.match(payload, '^{"class": ?"([^"\\]*)"') or decoded(payload).class
  return type(name) == 'string' and name or nil
end

-- The argument that has this keyword or position, or nil.
local function argument_of(payload, position, keyword)
  local args = decoded(payload).args
  if type(args) ~= 'table' then return end
  local last = args[#args]
  if type(last) == 'table' and type(last._kwargs) == 'table' and not next(last, (next(last))) then
    if last._kwargs[keyword] ~= nil then return last._kwargs[keyword] end
    args[#args] = nil
  end
  return args[position]
end

local function show_worker(worker, is_new)
  if is_new then
    call('SET', KEY.worker .. worker .. ':started',
      utc('%04d-%02d-%02d %02d:%02d:%02d +0000', time[1]), 'NX')
  end
  call('SADD', KEY.workers, worker)
  call('HSET', KEY.worker_dates, worker, utc(ISO .. '+00:00', time[1]))
end

local function hide_worker(worker)
  call('DEL', KEY.worker .. worker, KEY.worker .. worker .. ':started',
    KEY.stat .. 'processed:' .. worker, KEY.stat .. 'failed:' .. worker)
  call('SREM', KEY.workers, worker)
  call('HDEL', KEY.worker_dates, worker)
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

-- Resque's "working on" record, and then `worker` as host:pid, by which node-resque files it.
local function show_job(worker, text, queue, start, second)
  call('SET', KEY.worker .. worker, '{"queue":' .. cjson.encode(queue) .. ',"run_at":"'
    .. utc(ISO .. 'Z', second) .. '","payload":' .. shown(text, start)
    .. ',"worker":' .. cjson.encode(string.match(worker, '^[^:]*:?[^:]*')) .. '}')
end

local function hide_job(worker) call('DEL', KEY.worker .. worker) end

local function count(worker, stat, number)
  if number == 0 then return end
  redis.pcall('INCRBY', KEY.stat .. stat, number)
  redis.pcall('INCRBY', KEY.stat .. stat .. ':' .. worker, number)
end

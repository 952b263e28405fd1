-- Celery's format: kombu's lists, which producers fill on the left. resque.lua explains these names.
local KOMBU = string.sub(prefix, 1, -1 - #'celery-jobpool:') -- the broker's global_keyprefix

local function queue_key(queue) return KOMBU .. string.gsub(queue, '\31', '', 1) end

local function job_at(key, index) return redis.pcall('LINDEX', key, whole(-1 - index)) end

local function remove_first(key, count) call('LTRIM', key, '0', whole(-1 - count)) end

local function put_first(key, payload) return call('RPUSH', key, payload) end

local function put_last(key, payload) return redis.pcall('LPUSH', key, payload) end

-- See FIRST and HOME in celery.py.
local function list_when_due(queue, payload)
  local has_eta = string.find(payload, '"jobpool_list":', 1, true)
  return has_eta and queue_of(queue) .. '\31.jobpool-first' or queue
end

local function is_bare(payload) return not string.find(payload, '"at":%d+}}$', -32) end

local function task_of(payload)
  local _, stop = string.find(payload, '"task":', 1, true)
  return stop and string.match(payload, '^%s*"([^"]*)"', stop + 1)
end

-- For limits, which are not to be used up by a task that a worker takes only to delay it until its
-- ETA, or to record its loss.
local function name_of(payload)
  local _, stop = string.find(payload, '"eta":', 1, true)
  local to_be_delayed = stop and is_bare(payload) and string.find(payload, '^%s*"', stop + 1)
  return not (to_be_delayed or string.find(payload, '"jobpool_loss":', 1, true)) and task_of(payload)
end

-- `names` has those of the tasks that bear a second run, each between zero bytes.
local function may_prefetch(payload, names)
  local name = task_of(payload)
  return name and string.find(names, '\0' .. name .. '\0', 1, true)
end

-- No dashboard looks for Resque's records of workers here.
local function nothing() end
local show_worker, hide_worker, show_job, hide_job = nothing, nothing, nothing, nothing

local function count(_, stat, number)
  if number > 0 then redis.pcall('INCRBY', KEY.stat .. stat, number) end
end

-- Find a job by its run or its unique id, without a search. prefix, either.
-- Returns {run, id, queue, whether it keeps a result, the start of the job}, or nothing.
local name = ARGV[2]

local function describe(run, id, queue, job)
  local record = call('HMGET', KEY.record .. run, 'id', 'queue', 'job')
  if record[2] then return {run, record[1] or '', record[2], 1, string.sub(record[3], 1, 4096)} end
  if job then id = select(2, meta_of(job)) end
  local has_result = call('EXISTS', KEY.result .. run) -- 0.1.0 stores one without a record
  return (id or has_result == 1) and {run, id or '', queue or '', has_result, ''}
end

local run, queue = read_place(call('HGET', KEY.replacements, name) or call('HGET', KEY.unique, name))
if run then return describe(run, name, queue) end
run = call('GET', KEY.latest .. name) or name
local held_back = call('HGET', KEY.replacement_jobs, run) or call('HGET', KEY.closing_jobs, run)
return describe(run, nil, nil, held_back and stamp(held_back, 0))

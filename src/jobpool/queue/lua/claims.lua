-- The jobs that a worker holds, by ticket number, and its lease on them.
pass_when_full()

local PAGE_BYTES = 1024 * 1024 -- a script reads no job after the one that takes it past this

local function renew_lease(worker, lease)
  show_worker(worker, call('ZADD', KEY.leases, whole(now + lease), worker) == 1)
end

-- A held job is "second of the claim, queue, payload", parted by zero bytes.
-- Returns the queue, where the payload starts, and the second. A copy of the payload is costly.
local function unwrap(entry)
  local _, stop, second, queue = string.find(entry, '^(%d+)%z(%Z*)%z')
  return queue, stop + 1, second
end

-- Make what dashboards show agree with what the worker holds. This reads one job.
local function refresh_shown_job(worker)
  local entry = call('HRANDFIELD', KEY.held .. worker, 1, 'WITHVALUES')[2]
  if entry then show_job(worker, entry, unwrap(entry)) else hide_job(worker) end
end

-- Carry out the outcomes in ARGV from `first` on; claims.py describes their fields.
-- A ticket that is no longer held changes nothing, so repeats and late answers are harmless.
local function settle(worker, first)
  local held = KEY.held .. worker
  for i = first, #ARGV, 9 do
    local ticket, to, counter, data, delay, id, run, result, keep = unpack(ARGV, i, i + 8)
    local entry = to ~= 'done' and call('HGET', held, ticket) -- a finished job need not be read
    local queue, start
    if entry then
      queue, start = unwrap(entry)
      if to == 'back' then
        put_first(queue_key(queue), data ~= '' and data or string.sub(entry, start))
        redis.pcall('HINCRBY', KEY.claimed, queue, -1)
      elseif to == 'later' then
        schedule(queue, data, now + delay)
      elseif to == 'failed' then
        call('RPUSH', KEY.failed,
          '{"failed_at":"' .. utc('%04d/%02d/%02d %02d:%02d:%02d UTC', time[1]) .. '",' .. data)
      end
    end

    if call('HDEL', held, ticket) == 1 then
      if id ~= '' and holder_of(id) == run then
        if to == 'later' then
          hold_id(id, run, queue, now + delay)
        else
          call('HDEL', KEY.unique, id)
        end
      end
      if result ~= '' then
        call('LPUSH', KEY.result .. run, result)
        call('PEXPIRE', KEY.result .. run, keep)
      end
      count(worker, 'processed', counter ~= '' and 1 or 0)
      count(worker, 'failed', counter == 'failed' and 1 or 0)
    end
  end
end

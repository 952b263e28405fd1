-- A worker's one round trip: settle the jobs it is through with, and claim the next.
--
-- prefix, worker, ticket, jobs wanted, whether this is a standing claim, lease,
-- number of queues, number of finished tickets, a text for `may_prefetch`, the time from which to
-- check arrivals (or nothing), the queues, those tickets, then outcomes.
-- Returns {state, now, queue, payload...}; the payloads have the tickets from `ticket` up.
-- The state is "again" if more jobs lie before the next than one call may drop or park; "paused"
-- if all queues are; "skipped" if the worker has named a queue that is paused; and "repeat" if the
-- ticket has been used. With "arrivals" nothing is claimed, and the third item lists queues that
-- have got jobs, not all of which the worker has named.
--
-- Only the first call to use a ticket claims. That makes a call safe to repeat after a lost
-- reply, and lets an idle worker leave a standing claim behind a wait on each of its queues.
local worker, ticket, want, standing = ARGV[2], tonumber(ARGV[3]), tonumber(ARGV[4]), ARGV[5] == '1'
local first_done = 11 + ARGV[7]
local first_outcome = first_done + ARGV[8]
local held = KEY.held .. worker
local reply = {'ok', now}

local passes_left, bytes_to_pass = 200, PAGE_BYTES

-- Charge for a job that is passed over. False if this call may pass no more.
local function may_pass(payload)
  if passes_left == 0 or bytes_to_pass <= 0 then
    reply[1] = 'again'
    return false
  end
  passes_left, bytes_to_pass = passes_left - 1, bytes_to_pass - #payload
  return true
end

-- A cancelled batch leaves no marks, but its members are not bare.
local function is_cancelled(payload, bare)
  return (any_marks or not bare) and outcomes().is_cancelled(payload)
end

-- The first job of a queue, once those before it are dropped if cancelled, or parked if limited.
local function first_job(queue, key)
  local payload = job_at(key, '0')
  while type(payload) == 'string' do
    local drops, rule = is_cancelled(payload, is_bare(payload)), rule_of(payload)
    if not (drops or rule) then return payload end
    if not may_pass(payload) then return end
    if not drops then
      turns().park_by_rule(queue, payload, rule)
      any_parked = true
    end
    remove_first(key, 1)
    redis.pcall('HINCRBY', KEY.claimed, queue, 1)
    if drops then outcomes().dropped(payload) end
    payload = job_at(key, '0')
  end
end

-- One job out of the queue's lanes. It is never prefetched, as it counts from its claim.
-- If the queue's list has a job too, the two take turns, so that neither holds up the other.
local function claim_in_turn(queue, list_has_job)
  if list_has_job and call('SREM', KEY.list_is_next, queue) == 1 then return end
  if not any_slots and call('EXISTS', KEY.turns .. queue) == 0 then return end -- far cheaper
  local function hold(job) call('HSET', held, ARGV[3], time[1] .. '\0' .. queue .. '\0' .. job) end
  local job, is_tracked = turns().take(queue, {worker = worker, ticket = ARGV[3],
    hold = hold, is_cancelled = is_cancelled, may_pass = may_pass})
  if not job then return end
  reply[3], reply[4] = queue, job
  if list_has_job then call('SADD', KEY.list_is_next, queue) end
  redis.pcall('HINCRBY', KEY.claimed, queue, '1')
  if is_tracked then outcomes().track(worker, queue, {ARGV[3]}, {job}) end
end

local any_pause -- most often there is none, which one look shows

local function is_skipped(queue)
  if not (any_pause and call('HGET', KEY.paused, queue_of(queue))) then return false end
  reply[1] = 'skipped'
  return true
end

-- A queue's first job, and as many behind it as are wanted and may be prefetched. They are read one
-- by one: a list does not tell their sizes, so any range may be gigabytes.
local function claim_from_list(queue, key, payload)
  local label, which, has_rules = time[1] .. '\0' .. queue .. '\0', ARGV[9], rules ~= ''
  local fields, bare, bytes, n = {}, is_bare(payload), 0, 0
  local tickets, payloads = {}, {} -- of those that are not bare
  reply[3] = queue
  repeat
    n, bytes = n + 1, bytes + #payload
    fields[2 * n - 1] = whole(ticket + n - 1)
    fields[2 * n] = label .. payload
    reply[3 + n] = payload
    if not bare then tickets[#tickets + 1], payloads[#payloads + 1] = fields[2 * n - 1], payload end
    payload = n < want and bytes <= PAGE_BYTES and job_at(key, whole(n))
    bare = payload and is_bare(payload)
  until not (payload and may_prefetch(payload, which)) or is_cancelled(payload, bare)
    or has_rules and rule_of(payload)
  call('HSET', held, unpack(fields))
  remove_first(key, whole(n))
  redis.pcall('HINCRBY', KEY.claimed, queue, whole(n))
  if tickets[1] then outcomes().track(worker, queue, tickets, payloads) end
end

local function claim()
  for i = 11, first_done - 1 do
    local queue = ARGV[i]
    local key = queue_key(queue)
    local is_open = not is_skipped(queue)
    local payload = is_open and first_job(queue, key) -- a broken key hides no other queue
    if is_open and (any_parked or any_slots) and reply[1] ~= 'again' then
      claim_in_turn(queue, payload)
    end
    if reply[3] or reply[1] == 'again' then return end
    if payload then return claim_from_list(queue, key, payload) end
  end
end

local MOST_ARRIVALS = 1000

local function unnamed_arrivals()
  local found = call('ZRANGEBYSCORE', KEY.arrivals, ARGV[10], whole(now), 'LIMIT', '0', MOST_ARRIVALS)
  local is_named = {}
  for i = 11, found[1] and first_done - 1 or 0 do is_named[ARGV[i]] = true end
  for _, queue in ipairs(found) do
    if not is_named[queue] then return found end
  end
end

local function repeat_claim()
  local entry = call('HGET', held, whole(ticket))
  while entry do
    local queue, start = unwrap(entry)
    reply[3] = queue
    reply[#reply + 1] = string.sub(entry, start)
    entry = call('HGET', held, whole(ticket + #reply - 3))
  end
end

call('DEL', KEY.worker_wakeup) -- those who waited on it have been woken by now

if first_outcome > first_done then
  if any_marks then
    for i = first_done, first_outcome - 1 do
      outcomes().ends_cancelled(worker, ARGV[i], '', true)
    end
  end
  if any_slots then
    for i = first_done, first_outcome - 1 do turns().free_slot(worker, ARGV[i], 0) end
  end
  count(worker, 'processed', call('HDEL', held, unpack(ARGV, first_done, first_outcome - 1)))
end
if ARGV[first_outcome] then outcomes().settle(worker, first_outcome) end

local last = tonumber(call('HGET', KEY.tickets, worker))
if not last then
  if standing then return {'unknown', now} end
  renew_lease(worker, ARGV[6]) -- whoever holds a job must be somebody that recovery will look at
end

local arrivals
if not last or last < ticket then
  if want > 0 then
    any_pause = call('EXISTS', KEY.pause_all, KEY.paused) > 0
    local all_paused = any_pause and (is_paused() or call('HGET', KEY.paused, ''))
    arrivals = ARGV[10] ~= '' and not all_paused and unnamed_arrivals()
    if all_paused then reply[1] = 'paused' elseif not arrivals then claim() end
  end
  if reply[3] or not standing then call('HSET', KEY.tickets, worker, ARGV[3]) end
  if reply[3] then show_job(worker, reply[4], reply[3], 1, time[1]) end
else
  reply[1] = 'repeat'
  if last == ticket then repeat_claim() end
end
if not reply[3] and not standing then refresh_shown_job(worker) end
return arrivals and {'arrivals', now, arrivals} or reply

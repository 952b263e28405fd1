-- All that a claim may need beyond taking a bare job and hearing of its success.

local metas = {} -- a claim asks twice about each job
local function meta_once(payload)
  local meta = metas[payload] or {meta_of(payload)}
  metas[payload] = meta
  return meta[1], meta[2], meta[3], meta[4]
end

local function is_cancelled(payload)
  local run, _, _, batch = meta_once(payload)
  local phase = any_marks and phase_of(run)
  return phase == ASKED or phase == FINAL or is_batch_cancelled(batch)
end

-- Of these newly claimed jobs, note who holds those that have a unique id or a record.
local function track(worker, queue, tickets, payloads)
  local holders = {}
  for i, payload in ipairs(payloads) do
    local run, id, keep = meta_once(payload)
    if id ~= '' or keep > 0 then
      local n = #holders
      holders[n + 1], holders[n + 2] = run, worker .. '\0' .. tickets[i]
    end
    if keep > 0 then begin_attempt(run, id, keep, queue, payload, worker) end
  end
  if holders[1] then call('HSET', KEY.running, unpack(holders)) end
end

-- A claim ends. Returns whether its job ends as cancelled, whatever the worker made of it.
local function ends_cancelled(worker, ticket, run, succeeded)
  if not any_marks then return false end
  local claim = worker .. '\0' .. ticket
  run = call('HGET', KEY.stopping, claim) or run
  call('HDEL', KEY.stopping, claim)
  if succeeded and phase_of(run) == ASKED then call('HDEL', KEY.cancelled, run) end -- too late
  return clear_mark(run)
end

local function is_replaced(run, id)
  return id ~= '' and call('HGET', KEY.replacements, id) and holder_of(id) == run
end

local function settle_one(worker, ticket, to, counter, data, delay, id, run, result, keep, error,
    batch, notice, moved_to, rest)
  local never_began = to == 'back' and error == '' and data == ''
  local allowance = any_slots and free_slot(worker, ticket, tonumber(rest), never_began)
  local held, queue, start = KEY.held .. worker, nil, nil
  local entry = to ~= 'done' and call('HGET', held, ticket) -- a finished job need not be read
  if not entry and call('HDEL', held, ticket) == 0 then return end
  keep = tonumber(keep)
  if entry then
    queue, start = unwrap(entry)
    if moved_to ~= '' then queue = moved_to end
    if run == '' then run, id, keep, batch = meta_of(entry) end -- the caller has not read it
  end
  local goes_on = to == 'back' or to == 'later'
  if ends_cancelled(worker, ticket, run, to == 'done') or goes_on and is_replaced(run, id)
      or to ~= 'done' and is_batch_cancelled(batch) then
    to, goes_on, result = 'cancelled', false, CANCELLED
  end
  if is_batch_cancelled(batch) then call('HDEL', KEY.stopping, worker .. '\0' .. ticket) end

  local due = now + delay
  if to == 'back' then
    local job = data ~= '' and data or string.sub(entry, start)
    if allowance and moved_to == '' then
      park(allowance, queue, job, true)
    else
      announce(queue, put_first(queue_key(queue), job), 1)
    end
    redis.pcall('HINCRBY', KEY.claimed, queue, -1)
  elseif to == 'later' then
    schedule(queue, data, due)
    if id ~= '' and holder_of(id) == run then hold_id(id, run, queue, due) end
  elseif to == 'failed' then
    call('RPUSH', KEY.failed,
      '{"failed_at":"' .. utc('%04d/%02d/%02d %02d:%02d:%02d UTC', time[1]) .. '",' .. data)
    if notice ~= '' then
      announce(queue, redis.pcall('LPUSH', queue_key(queue), stamp(notice, now)), 1)
    end
  end
  if entry then call('HDEL', held, ticket) end
  call('HDEL', KEY.checkpoints .. worker, ticket)

  if id ~= '' or keep > 0 then
    call('HDEL', KEY.running, run)
    if keep > 0 and error ~= 'null' then end_attempt(run, error) end
    if not goes_on then
      end_run(run, id, keep, to == 'done' and 'succeeded' or to, result)
    elseif keep > 0 then
      if to == 'back' then due = tonumber(call('HGET', KEY.record .. run, 'due')) end
      record_waiting(run, queue, due)
    end
  end
  if goes_on then
    members_entered(batch, queue)
  else
    count_members(batch, to == 'done' and 'succeeded' or to, 1)
  end
  count(worker, 'processed', counter ~= '' and 1 or 0)
  count(worker, 'failed', counter == 'failed' and 1 or 0)
end

-- Jobs of one batch, or of none, have succeeded. This is `settle_one` for each, with fewer commands.
local function settle_successes(worker, _, _, _, data, _, _, _, _, keep, _, batch)
  local tickets, ids, runs, results = unpack(cjson.decode(data))
  if any_marks or any_slots or is_batch_cancelled(batch) then
    for i, ticket in ipairs(tickets) do
      settle_one(worker, ticket, 'done', 'processed', '', 0, ids[i], runs[i], results[i], keep,
        'null', batch, '', '', 0)
    end
    return
  end
  local held, ended, ms = KEY.held .. worker, {}, tonumber(keep)
  for i, ticket in ipairs(tickets) do
    if call('HDEL', held, ticket) == 1 then
      ended[#ended + 1] = runs[i]
      if ms > 0 then store_ending(runs[i], ids[i], keep, 'succeeded', results[i]) end
      release_id_of(runs[i], ids[i], ms)
    end
  end
  if not ended[1] then return end
  if ms > 0 then call('HDEL', KEY.unfinished, unpack(ended)) end
  call('HDEL', KEY.running, unpack(ended))
  call('HDEL', KEY.checkpoints .. worker, unpack(tickets))
  count_members(batch, 'succeeded', #ended)
  count(worker, 'processed', #ended)
end

-- Carry out the outcomes in ARGV from `first` on; claims.py describes their fields.
-- A ticket that is no longer held changes nothing, so repeats and late answers are harmless.
local function settle(worker, first)
  for i = first, #ARGV, 14 do
    local carry_out = ARGV[i + 1] == 'successes' and settle_successes or settle_one
    carry_out(worker, unpack(ARGV, i, i + 13))
  end
end

return {is_cancelled = is_cancelled, dropped = dropped, track = track,
  ends_cancelled = ends_cancelled, settle = settle, meta_of = meta_of, set_alarm = set_alarm}

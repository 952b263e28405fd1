-- Cancel delayed jobs, or move them to their queues now. prefix, "cancel", "run" or for Celery
-- "run without eta", then the due time, the skip and the key of each job, the last first.
-- Returns a letter for as many as the budget allows: "d" done, "g" not there, "b" broken queue.
local letters = {}
items_left = 50 -- a change to that set may make Redis rehash another job, of any size

local function run_now(queue, job)
  local run, id = meta_of(job)
  if phase_of(run) == FINAL then return 'g' end
  if ARGV[2] == 'run without eta' then job = string.gsub(job, '"eta":"[^"]*"', '"eta":null', 1) end
  local _, open = string.find(job, '"at":%f[%d]', -32)
  if not append(queue, open and stamp(string.sub(job, 1, open), now) or job) then return 'b' end
  if id ~= '' and holder_of(id) == run then hold_id(id, run, queue, now) end
  record_waiting(run, queue, now)
  return 'd'
end

pass_when_full()
for i = 3, #ARGV, 3 do
  if not has_budget() then break end
  local rank = whole(rank_of(ARGV[i]) + ARGV[i + 1])
  local entry, letter = call('ZRANGE', KEY.delayed, rank, rank)[1] or '', 'g'
  charge(#entry)
  local queue, start = string.match(entry, '^(%Z*)%z()')
  local job = string.sub(entry, start or 1)
  if key_of(job) == ARGV[i + 2] then
    letter = ARGV[2] ~= 'cancel' and run_now(queue, job) or 'd'
    if letter == 'd' then
      call('ZREM', KEY.delayed, entry)
      call('INCRBY', KEY.removed, 1)
      if ARGV[2] == 'cancel' then
        letter = end_removed({job}, '')[1]
        keep_for_celery(queue, job)
      end
    end
  end
  letters[#letters + 1] = letter
end
return table.concat(letters)

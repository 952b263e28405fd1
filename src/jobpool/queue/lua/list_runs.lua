-- Name the runs of one page of jobs. Returns {how many places were looked at, runs}.
-- prefix, "queue", its name, jobs to skip from its end, where nothing leaves; or
-- prefix, "workers", then for each place: a worker, and a ticket or else "" for Resque's record.
local looked, runs = 0, {}

local function note(text)
  looked = looked + 1
  local _, at = string.find(text, '"jobpool"', 1, true)
  while at do
    _, at = string.find(text, '"run"', at, true)
    if at then runs[#runs + 1] = string.match(text, '^%s*:%s*"(%w+)"', at + 1) end
  end
end

if ARGV[2] == 'queue' then
  while has_budget() do
    local job = read_item(KEY.queue .. ARGV[3], -1 - ARGV[4] - looked)
    if not job then break end
    note(job)
  end
else
  for i = 3, #ARGV, 2 do
    if not has_budget() then break end
    local worker, ticket, job = ARGV[i], ARGV[i + 1], nil
    if ticket == '' then
      job = call('GET', KEY.worker .. worker) or ''
    else
      job = call('HGET', KEY.held .. worker, ticket) or ''
    end
    charge(#job)
    note(job)
  end
end
return {looked, runs}

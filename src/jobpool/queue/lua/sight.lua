-- Name the runs that are on one page of a queue, counted from its end, where nothing leaves.
-- With the first page, or without a queue, also those that any worker has at that same moment.
-- prefix, queue, jobs to skip, jobs on a page. Returns {whether that was all, runs}.
local queue, skip, page = ARGV[2], tonumber(ARGV[3]), tonumber(ARGV[4])
local runs = {}

local function note(texts)
  for _, text in ipairs(texts) do
    local _, at = string.find(text, '"run"', 1, true)
    while at do
      runs[#runs + 1] = string.match(text, '^%s*:%s*"(%w+)"', at + 1)
      _, at = string.find(text, '"run"', at, true)
    end
  end
end

local key = prefix .. 'queue:' .. queue
if queue ~= '' and call('TYPE', key).ok == 'list' then
  note(call('LRANGE', key, -skip - page, -skip - 1))
  if call('LLEN', key) > skip + page then return {0, runs} end
end
for _, worker in ipairs(call('ZRANGE', own .. 'beats', 0, -1)) do
  note(call('HVALS', own .. 'held:' .. worker))
end
for _, worker in ipairs(call('SMEMBERS', prefix .. 'workers')) do -- Ruby's and Node's too
  note({call('GET', prefix .. 'worker:' .. worker) or ''})
end
return {1, runs}

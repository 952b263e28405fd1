-- Redis serves nobody else while a script runs, so a script that walks over jobs stops at a budget.
-- A job's size shows only once it has been read: read one at a time, and charge for each.
local items_left, bytes_left = 500, 1024 * 1024

local function has_budget() return items_left > 0 and bytes_left > 0 end

local function charge(bytes) items_left, bytes_left = items_left - 1, bytes_left - bytes end

-- An item of a list, or false. Redis walks the list to reach it, which is charged too.
local function read_item(key, index)
  local item = redis.pcall('LINDEX', key, index) -- a key of another type has no items
  if type(item) ~= 'string' then return false end
  charge(#item + math.abs(index) / 16)
  return item
end

-- A delayed job's entry and due time, or nil.
local function read_delayed(index)
  local entry, due = unpack(call('ZRANGE', KEY.delayed, index, index, 'WITHSCORES'))
  charge(#(entry or ''))
  return entry, tonumber(due)
end

-- A claim's entry, which is empty if it has ended; nil without a worker.
local function read_claim(worker, ticket)
  local entry = worker and (call('HGET', KEY.held .. worker, ticket) or '')
  charge(#(entry or ''))
  return entry
end

-- Where a search from the end of a list goes on, if so many jobs have been removed meanwhile.
-- Workers take from the other end, so only a removal can move a job into the part behind it.
local function skip_after_removals(skip, removals) return math.max(skip - math.max(removals, 0), 0) end

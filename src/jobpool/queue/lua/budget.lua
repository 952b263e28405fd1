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

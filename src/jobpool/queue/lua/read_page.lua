-- Read one page of a list. prefix, list, first index, direction (1 or -1). Returns the items.
local key, index, items = ARGV[2], tonumber(ARGV[3]), {}
local length = call('LLEN', key)

while has_budget() and index >= 0 and index < length do
  items[#items + 1] = read_item(key, index)
  index = index + ARGV[4]
end
return items

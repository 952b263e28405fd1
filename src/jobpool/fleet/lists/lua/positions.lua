-- A job's position in its queue counts those that were claimed before it, and so stays the same.
local function taken_from(queue)
  return queue ~= '' and math.max(tonumber(call('HGET', KEY.claimed, queue)) or 0, 0) or 0
end

-- The index of the item with so many before it. Redis walks to it from the end that the sign names.
local function index_of(rank, length, first_end)
  local index = first_end == 'left' and rank or length - 1 - rank
  return index > length / 2 and index - length or index
end

-- The rank of the first delayed job that is not due before this time.
local function rank_of(due)
  local rank = redis.pcall('ZCOUNT', KEY.delayed, '-inf', '(' .. due)
  if type(rank) == 'table' then error(rank.err .. ' (ZCOUNT)', 0) end -- 6.2 takes only text
  return rank
end

local function key_of(text) return string.sub(redis.sha1hex(text), 1, 16) end

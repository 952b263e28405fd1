-- Every script starts with this file, and takes the key prefix as its first argument. `KEY` has the
-- names of keys.py.
--
-- Scripts do not roll back, so a job is always written to its next place before it leaves the
-- last. Payloads are never decoded and encoded again: cjson damages large integers and [].
local call, prefix = redis.call, ARGV[1]

local time = call('TIME')
local now = time[1] * 1000000 + time[2] -- in microseconds, as all our times are

-- Lua would write a large number with an exponent.
local function whole(number) return string.format('%d', number) end

-- A full Redis judges a script by its first write. One that cannot add memory lets the rest pass.
local function pass_when_full() call('DEL', KEY.nothing) end

-- Redis's Lua has no os.date. Years count from March here, which puts the leap day last.
local function utc(pattern, epoch)
  local floor = math.floor
  local days, rest = floor(epoch / 86400) + 719468, epoch % 86400
  local era, day = floor(days / 146097), days % 146097
  local year = floor((day - floor(day / 1460) + floor(day / 36524) - floor(day / 146096)) / 365)
  day = day - (365 * year + floor(year / 4) - floor(year / 100))
  local month = floor((5 * day + 2) / 153)
  return string.format(pattern, era * 400 + year + (month > 9 and 1 or 0), (month + 2) % 12 + 1,
    day - floor((153 * month + 2) / 5) + 1, floor(rest / 3600), floor(rest / 60) % 60, rest % 60)
end

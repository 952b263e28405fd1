-- Adding to the history, whose rings are described in history.py. A period is stored as its start
-- and five figures, with spaces between.
local MOST_DEPLOYS, ONE_ROLLOUT = 200, 600 * 1000000

local function period_of(ring)
  local number = math.floor(now / 1000000 / ring[1])
  return whole(number * ring[1]), whole(number % ring[2])
end

local function add_to_period(key, field, start, figures)
  local sums = {}
  for word in string.gmatch(call('HGET', key, field) or '', '%S+') do sums[#sums + 1] = word end
  if sums[1] ~= start then sums = {start} end
  for i, figure in ipairs(figures) do sums[i + 1] = (sums[i + 1] or 0) + figure end
  call('HSET', key, field, string.format('%s %d %d %.6f %d %.6f', unpack(sums)))
end

local function add_by_job(news)
  local start, place = period_of(news.job_ring)
  local key = KEY.job_history .. place
  local stored_start, names = unpack(call('HMGET', key, 'start', 'names'))
  if stored_start ~= start then call('DEL', key) end
  names = stored_start == start and tonumber(names) or 0
  for _, job in ipairs(news.jobs) do
    local field = 'job:' .. job[1]
    if not call('HGET', key, field) then
      if names < news.most_names then names = names + 1 else field = 'job:' .. news.other end
    end
    add_to_period(key, field, start, job[2])
  end
  call('HSET', key, 'start', start, 'names', names)
end

local function add_figures(news)
  local total = {0, 0, 0, 0, 0}
  for _, job in ipairs(news.jobs) do
    for i, figure in ipairs(job[2]) do total[i] = total[i] + figure end
  end
  for _, ring in ipairs(news.rings) do
    local start, place = period_of(ring)
    add_to_period(KEY.history .. ring[1], place, start, total)
  end
  add_by_job(news)
end

-- Another start of the app's latest release is no deploy, nor is another pool's part in a rollout.
local function is_new(deploy)
  for index = 0, MOST_DEPLOYS - 1 do
    local entry = call('LINDEX', KEY.deploys, index)
    if not entry then break end
    local at, text = string.match(entry, '^(%d+)%z(.*)$')
    local last = cjson.decode(text)
    if last.appname == deploy.appname then
      if last.release ~= deploy.release then return true end
      return deploy.kind == 'swap' and (last.pool == deploy.pool or now - at > ONE_ROLLOUT)
    end
  end
  return true
end

local function add_deploy(text)
  if is_new(cjson.decode(text)) then
    call('LPUSH', KEY.deploys, whole(now) .. '\0' .. text)
    call('LTRIM', KEY.deploys, 0, MOST_DEPLOYS - 1)
  end
end

-- Add one job, unless another run holds its unique id. Returns that run.
local function push(queue, payload, due, id, run)
  local holder = id ~= '' and holder_of(id)
  if holder then return holder end
  if due > now then
    schedule(queue, payload, due)
  else
    announce(call('RPUSH', prefix .. 'queue:' .. queue, close(payload, now)), 1)
  end
  if id ~= '' then hold_id(id, run, queue, math.max(due, now)) end
  return false
end

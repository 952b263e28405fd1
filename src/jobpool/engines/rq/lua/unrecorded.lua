-- Fence off what a worker has sent so far, and tell whether its job still lacks an outcome.
-- ARGV: prefix, worker, when this was sent
-- Returns 1 or 0, or nil if the worker has lost its claim.
local worker = ARGV[2]
local entry = call('HGET', held, worker)
if not entry then return false end

local claim = cjson.decode(entry)
pass_when_full()
raise_fence(claim, worker, ARGV[3])
return lacks_outcome(claim, worker) and 1 or 0

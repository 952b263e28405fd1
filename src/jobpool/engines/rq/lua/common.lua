-- ARGV[1] is RQ's key prefix. RQ has no place for a job between its queue and its bookkeeping.
local prefix = ARGV[1]
local held = prefix .. 'jobpool:held'     -- worker name: its claim, as JSON
local leases = prefix .. 'jobpool:leases' -- worker name: when its claim lapses without a beat

local clock = redis.call('TIME')
local now = clock[1] + clock[2] / 1e6

-- ARGV: prefix, worker. Returns whether its job still lacks an outcome.
local entry = call('HGET', held, ARGV[2])
return entry and lacks_outcome(cjson.decode(entry), ARGV[2])

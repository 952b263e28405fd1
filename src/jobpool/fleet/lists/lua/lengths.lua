-- prefix, then lists. Returns their lengths, with 0 for a key of another type.
local lengths = {}
for i = 2, #ARGV do lengths[i - 1] = tonumber(redis.pcall('LLEN', ARGV[i])) or 0 end
return lengths

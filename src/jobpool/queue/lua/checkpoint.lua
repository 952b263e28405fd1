-- prefix, worker, ticket, cursor. Returns false, and changes nothing, if the claim is lost.
pass_when_full()
local worker, ticket = ARGV[2], ARGV[3]
for _, held in ipairs(call('HKEYS', KEY.held .. worker)) do -- HGET would copy a job of any size
  if held == ticket then
    call('HSET', KEY.checkpoints .. worker, ticket, ARGV[4])
    return true
  end
end
return false

-- End runs whose jobs are nowhere, each only if its entry is still what the caller saw.
-- prefix, the hash `unique` or `unfinished`, then fields and values. Returns how many.
local hash, ended = ARGV[2], 0
pass_when_full()
for i = 3, #ARGV, 2 do
  if call('HGET', hash, ARGV[i]) == ARGV[i + 1] then
    local run = read_place(ARGV[i + 1])
    local id, keep = unpack(call('HMGET', KEY.record .. run, 'id', 'keep'))
    if keep then -- a worker of 0.1.0 leaves a result, and the record as it was
      local result = call('LINDEX', KEY.result .. run, 0)
      charge(#(result or ''))
      end_run(run, id or '', tonumber(keep), result and (string.sub(result, 1, 8) == '{"value"'
        and 'succeeded' or 'failed') or 'cancelled', result and '' or CANCELLED)
    elseif hash == KEY.unique then
      release_id(ARGV[i])
    end
    if hash ~= KEY.unique then call('HDEL', hash, run) end
    ended = ended + 1
    if not has_budget() then return {ended, (i - 1) / 2} end
  end
end
return {ended, (#ARGV - 2) / 2}

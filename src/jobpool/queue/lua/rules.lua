-- The claiming worker's rules: a line for each job that has a limit, as limit.py writes them.
-- `with_rules` in scripts.py fills them in, so that no claim has to send them.
local rules = ''
local last_name, last_rule

local function rule_of(payload)
  local name = rules ~= '' and name_of(payload)
  if name ~= last_name then
    local at = name and string.find(rules, '\n' .. name .. '\t', 1, true)
    last_name, last_rule = name, at and string.match(rules, '[^\n]*', at + 1)
  end
  return last_rule
end

-- What limits seldom need. A job that has nothing but a limit is spared defining all of it.
local function meta_of(job) return outcomes().meta_of(job) end
local function dropped(job) outcomes().dropped(job) end
local function set_alarm(due) outcomes().set_alarm(due) end

-- Take the next message of a Celery task that was cancelled while it waited. prefix, its queue.
pass_when_full()
local message = call('LPOP', KEY.cancelled_tasks .. ARGV[2])
if not message then call('SREM', KEY.cancelled_queues, ARGV[2]) end
return message

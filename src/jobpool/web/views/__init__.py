"""The pages, and the changes that their forms ask for. They reach Redis only through `Fleet`."""

from jobpool.web.views import changes, failures, flow, jobs, overview, pools, queues

BLUEPRINTS = [each.pages for each in (overview, queues, jobs, failures, pools, flow, changes)]

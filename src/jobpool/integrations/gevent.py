"""gevent: a job that is waiting can be interrupted."""

import sys

from jobpool.pool.running_jobs import Interrupt


def pass_on_interrupts() -> None:
    """Signal handlers run in the hub, which only prints what they raise, system errors excepted."""
    if module := sys.modules.get("gevent.hub"):
        rq = sys.modules.get("rq.timeouts")
        interrupts = (Interrupt, rq.BaseTimeoutException) if rq else (Interrupt,)
        module.Hub.SYSTEM_ERROR += interrupts
        module.Hub.NOT_ERROR += interrupts  # the pool logs them

"""The name of every key in Redis. docs/redis.md says what each holds."""

import re

SUFFIX = "\x1f"  # where a queue has several lists, it parts the queue's name from a list's suffix


def queue_of(name: str) -> str:
    """The queue that a list belongs to."""
    return name.partition(SUFFIX)[0]


def glob_for(start: str) -> str:
    """For SCAN, the keys that begin so."""
    return re.sub(r"[][*?\\]", r"\\\g<0>", start) + "*"


class Keys:
    """The keys of one namespace. A name that ends in a colon is the start of a family of keys.

    Scripts write `KEY.delayed` for `keys.delayed`.
    """

    def __init__(self, prefix: str) -> None:
        self.prefix = prefix
        # Resque's
        self.queues = f"{prefix}queues"
        self.queue = f"{prefix}queue:"
        self.failed = f"{prefix}failed"
        self.workers = f"{prefix}workers"
        self.worker = f"{prefix}worker:"
        self.worker_dates = f"{prefix}workers:heartbeat"
        self.stat = f"{prefix}stat:"
        self.pause_all = f"{prefix}pause-all-workers"
        # resque-scheduler's and node-resque's
        self.foreign_seconds = f"{prefix}delayed_queue_schedule"
        self.foreign_delayed = f"{prefix}delayed:"
        self.foreign_timestamps = f"{prefix}timestamps:"

        own = f"{prefix}jobpool:"
        self.held = f"{own}held:"
        self.tickets = f"{own}tickets"
        self.leases = f"{own}beats"
        self.steady = f"{own}steady"
        self.claimed = f"{own}taken"
        self.worker_wakeup = f"{own}bell"
        self.arrivals = f"{own}arrivals"
        self.delayed = f"{own}delayed"
        self.next_due = f"{own}next_due"
        self.scheduler_wakeup = f"{own}alarm"
        self.postponed = f"{own}postponed"
        self.misdirected = f"{own}misdirected"
        self.unique = f"{own}unique"
        self.result = f"{own}result:"
        self.record = f"{own}record:"
        self.latest = f"{own}latest:"
        self.unfinished = f"{own}unfinished"
        self.running = f"{own}running"
        self.replacements = f"{own}replacements"
        self.replacement_jobs = f"{own}replacement_jobs"
        self.cancelled = f"{own}cancelled"
        self.stopping = f"{own}stopping"
        self.removed = f"{own}removed"
        self.stores = f"{own}stores"
        self.paused = f"{own}paused"
        self.pauses_changed = f"{own}pauses_changed"
        self.checkpoints = f"{own}checkpoints:"
        self.batch = f"{own}batch:"
        self.batches = f"{own}batches"
        self.batches_due = f"{own}batches_due"
        self.finished_batches = f"{own}finished_batches"
        self.cancelling_batches = f"{own}cancelling_batches"
        self.watched_batches = f"{own}watched_batches"
        self.closing = f"{own}closing:"
        self.closing_jobs = f"{own}closing_jobs"
        self.cron = f"{own}cron"
        self.cron_pools = f"{own}cron_pools"
        self.cron_definitions = f"{own}cron_definitions"
        self.cron_fired = f"{own}cron_fired"
        self.cron_retired = f"{own}cron_retired"
        self.parameters = f"{own}parameters"
        self.pools = f"{own}pools"
        self.pool_reports = f"{own}pool_reports"
        self.history = f"{own}history:"
        self.job_history = f"{own}job_history:"
        self.deploys = f"{own}deploys"
        self.limits = f"{own}limits"
        self.parked = f"{own}parked:"
        self.parked_counts = f"{own}parked_counts"
        self.parked_runs = f"{own}parked_runs"
        self.lanes = f"{own}lanes:"
        self.lane_claims = f"{own}lane_claims"
        self.list_is_next = f"{own}list_is_next"
        self.turns = f"{own}turns:"
        self.blocked = f"{own}blocked:"
        self.blocked_by = f"{own}blocked_by:"
        self.slots = f"{own}slots:"
        self.holders = f"{own}holders:"
        self.starts = f"{own}starts:"
        self.rest = f"{own}rest:"  # only ever a member of `limit_expiries`
        self.limit_timers = f"{own}limit_timers"
        self.limit_expiries = f"{own}limit_expiries"
        self.beat_leases = f"{own}beat_leases"
        self.beat_runs = f"{own}beat_runs:"
        self.beat_requests = f"{own}beat_requests:"
        self.beat_schedules = f"{own}beat_schedules"
        self.cancelled_tasks = f"{own}cancelled_tasks:"
        self.cancelled_queues = f"{own}cancelled_queues"
        self.revoked = f"{own}revoked"
        self.nothing = f"{own}nothing"  # never exists; for requests that are to change nothing

"""The native queue as an engine."""

import math
from collections.abc import Mapping

from jobpool.config import GroupSettings, QueueList
from jobpool.engines.claiming.fetcher import Fetcher
from jobpool.engines.claiming.heartbeat import ClaimsHousekeeping
from jobpool.engines.claiming.limit_upkeep import LimitUpkeep
from jobpool.engines.claiming.queue_poll import QueuePoll
from jobpool.engines.native.loop import NativeLoop
from jobpool.engines.native.recovery import NativeRecovery
from jobpool.engines.native.scheduler import NativeScheduler, list_unlisted_queues
from jobpool.pool.engine import Context, Engine, Housekeeping, Worker
from jobpool.queue.admin import Admin
from jobpool.queue.app import App
from jobpool.queue.claims import Claims
from jobpool.queue.format import RESQUE
from jobpool.queue.shared_client import shared_client
from jobpool.store import Stats


class NativeEngine(Engine):
    """Runs an App's jobs from queues in Resque's format."""

    def __init__(self, app: App) -> None:
        self.app, self.client = app, app.client()
        self.admin = Admin(shared_client(self.client.url, self.client.namespace))

    def work(self, worker: Worker) -> None:
        fetcher = Fetcher(worker, self.client, RESQUE)
        fetcher.rules = self.app.rules
        worker.connect(fetcher.register)
        if worker.burst:  # it may end before the housekeeper looks
            worker.connect(lambda: list_unlisted_queues(self.admin, [worker.group], math.inf))
        worker.ready()
        NativeLoop(self.app, fetcher).run()

    def housekeeping(self, context: Context) -> Housekeeping:
        claims = Claims(self.client.connection(), RESQUE)
        tasks = NativeScheduler(self.app, self.admin, context).tasks()
        tasks.append(LimitUpkeep(self.admin, self.app.rules, context, "native").task())
        tasks.append(QueuePoll(self.admin, context, "native").task())
        return ClaimsHousekeeping(context, NativeRecovery(claims, self.app.jobs), tasks)

    def jobs(self) -> Mapping[str, object]:
        return dict(self.app.jobs)

    def stats(self, groups: Mapping[str, GroupSettings]) -> Stats:
        return self.admin.stats(name for g in groups for name in QueueList.parse(g).expand(()))

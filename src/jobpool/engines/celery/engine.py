"""Celery as an engine."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial

from jobpool.config import Config, GroupSettings, QueueList
from jobpool.engines.celery import compat, schedulers
from jobpool.engines.celery.beat import Beat, withdraw_if_unled
from jobpool.engines.celery.broker import Broker
from jobpool.engines.celery.commands import Commands
from jobpool.engines.celery.control import Control
from jobpool.engines.celery.discovery import celery_app
from jobpool.engines.celery.executor import Executor
from jobpool.engines.celery.node import Node
from jobpool.engines.celery.queues import Queues
from jobpool.engines.celery.rate_limits import rules_of
from jobpool.engines.celery.recovery import CeleryRecovery
from jobpool.engines.celery.revocations import Revocations
from jobpool.engines.claiming.fetcher import Fetcher
from jobpool.engines.claiming.heartbeat import ClaimsHousekeeping
from jobpool.engines.claiming.limit_upkeep import LimitUpkeep
from jobpool.engines.claiming.queue_poll import QueuePoll
from jobpool.engines.claiming.scheduler import Scheduler
from jobpool.pool.engine import Context, Engine, Housekeeping, PeriodicTask, Sidecar, Worker
from jobpool.queue.admin import Admin
from jobpool.queue.claims import Claims
from jobpool.queue.client import Client
from jobpool.queue.format import CELERY
from jobpool.queue.pauses import try_copying_pauses
from jobpool.queue.shared_client import shared_client
from jobpool.store import Stats


class CeleryEngine(Engine):
    """Runs a Celery app's tasks from its own queues."""

    def __init__(self, config: Config, home: Client | None) -> None:
        self._home = home
        compat.check_version()
        app = celery_app(config.settings.app)
        Broker.of(app)  # first, or a signal's handler might connect to a broker that we refuse
        groups = [
            g for g in {**config.counts, **config.groups} if config.group(g).engine == "celery"
        ]
        self.app, self.node = app, Node(app, _named(groups), config.settings)
        compat.check_app(app)
        self.rules = rules_of(app)
        self.broker = Broker.of(app)
        self.client = self.broker.client()
        self.admin = Admin(shared_client(self.client.url, self.client.namespace))
        self.queues = Queues(app, self.broker, self.admin)
        self.queues.refuse_broadcasts(map(QueueList.parse, [*groups, *self.node.added_queues]))
        self.scheduler = schedulers.choose(app, config.settings.celery_beat)

    def work(self, worker: Worker) -> None:
        self._apply_settings(worker)
        self.queues.refuse_broadcasts([worker.queue_list])  # a reload may have added it
        self.node.open_events(worker)
        with self.node.worker_process():
            fetcher = Fetcher(worker, self.client, CELERY, self.broker.suffixes)
            fetcher.rules = self.rules
            worker.connect(fetcher.register)
            try_copying_pauses(self._home, fetcher.connection)
            worker.connect(lambda: self.queues.declare([worker.queue_list]))
            if worker.burst:  # it may end before the housekeeper looks
                worker.connect(lambda: self.queues.find([worker.queue_list], math.inf))
            executor = Executor(self.node, fetcher, Revocations(self.client, worker))
            worker.ready()
            executor.run()

    def housekeeping(self, context: Context) -> Housekeeping:
        recovery = CeleryRecovery(Claims(self.client.connection(), CELERY), self.app.tasks)
        tasks = Scheduler(self.admin, context).tasks()
        tasks.append(PeriodicTask("declaring queues", lambda: self.queues.keep_up(context)))
        tasks.append(LimitUpkeep(self.admin, self.rules, context, "celery").task())
        if not self.scheduler:
            withdraw = partial(withdraw_if_unled, self.app, self.client, context)
            tasks.append(PeriodicTask("withdrawing beat's schedule", withdraw))
        tasks.append(QueuePoll(self.admin, context, "celery", self.broker.suffixes).task())
        return ClaimsHousekeeping(context, recovery, tasks)

    def jobs(self) -> Mapping[str, object]:
        return dict(self.app.tasks)

    def sidecars(self, *, burst: bool) -> Mapping[str, Callable[[Sidecar], None]]:
        sidecars: dict[str, Callable[[Sidecar], None]] = {}
        if self.node.is_watched:
            sidecars["node"] = self.node.announce
        if self.node.needs_control:
            sidecars["control"] = self._control
        if self.scheduler and not burst:
            sidecars["beat"] = partial(self._beat, self.scheduler)
        return sidecars

    def stats(self, groups: Mapping[str, GroupSettings]) -> Stats:
        stats = self.admin.stats(self.broker.lists({*self.queues.of_app, *_named(groups)}))
        return replace(stats, urls=[self.broker.url], namespace=self.broker.namespace)

    def _control(self, sidecar: Sidecar) -> None:
        self.node.after_fork()
        Control(Commands(self.node, self.client, self.queues.of_app, sidecar), sidecar).run()

    def _beat(self, scheduler: type, sidecar: Sidecar) -> None:
        self.node.after_fork()
        Beat(self.app, scheduler, self.client, sidecar).run()

    def _apply_settings(self, worker: Worker) -> None:
        """Celery's settings stand in for those that the group leaves out."""
        worker.forbid_forks()  # `fork_per_job` then means a worker for each task
        own, node, strategy = worker.settings, self.node, self.broker.strategy
        max_jobs, kibibytes = own.max_jobs or node.max_tasks_per_child, node.max_memory_per_child
        worker.settings = replace(
            own,
            max_jobs=max_jobs,
            max_memory=own.max_memory or (kibibytes and int(kibibytes) * 1024),
            order=own.order or ("fair" if strategy == "round_robin" else "strict"),
        )
        worker.jobs.max_jobs = int(max_jobs or worker.jobs.max_jobs)
        queues = [*worker.queue_list.patterns, *node.added_queues]
        if strategy == "sorted" and not own.order:
            queues.sort()
        worker.queue_list = replace(worker.queue_list, patterns=tuple(queues))


def _named(groups: Iterable[str]) -> list[str]:
    """The queues that these groups name outright."""
    return list(dict.fromkeys(name for g in groups for name in QueueList.parse(g).expand(())))

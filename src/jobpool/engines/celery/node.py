"""The life cycle that a Celery app expects of its worker, with the signals of each step."""

import contextlib
import multiprocessing.util
import os
import warnings
from collections.abc import Iterator
from typing import Any

from celery import Celery, _state, platforms, signals
from celery.app import trace
from celery.exceptions import ImproperlyConfigured, SecurityError
from celery.utils import timer2
from celery.utils.imports import symbol_by_name
from celery.utils.log import mlevel
from celery.utils.nodenames import default_nodename
from celery.worker import WorkController

from jobpool.config import ConfigError
from jobpool.pool.engine import Sidecar

STATE_SIGNALS = (signals.worker_ready, signals.worker_shutting_down, signals.worker_shutdown)


class Node(WorkController):
    """The pool as signal handlers and bootsteps see it: Celery's worker, and its consumer too."""

    event_dispatcher: Any = None

    def __init__(self, app: Celery, queues: list[str], log_level: str) -> None:
        """Do what `celery worker` does before it forks, in its order."""
        self.app, self.hostname = app, default_nodename(None)
        self.consumer = self.controller = self
        self.options = {"queues": queues, "hostname": self.hostname, "loglevel": log_level}
        app.loader.init_worker()
        trace.setup_worker_optimizations(app, self.hostname)
        signals.celeryd_init.send(self.hostname, instance=self, conf=app.conf, options=self.options)
        try:
            with warnings.catch_warnings(action="ignore"):  # it refuses pickle as root
                platforms.check_privileges(app.conf.accept_content)
            self.setup_defaults(loglevel=mlevel(log_level))
            self.setup_queues(queues)
        except (ImproperlyConfigured, SecurityError) as error:
            raise ConfigError(" ".join(str(error).split())) from None
        signals.worker_init.send(sender=self)
        app.log.setup(self.loglevel, hostname=self.hostname)
        trace.setup_worker_optimizations(app, self.hostname)  # handlers may have changed settings
        self._bootsteps = [symbol_by_name(step)(self) for step in app.steps["worker"]]
        signals.celeryd_after_setup.send(self.hostname, instance=self, conf=app.conf)
        # By `worker_direct`, or a handler's `select_add`.
        self.added_queues = sorted(app.amqp.queues.consume_from.keys() - queues) if queues else []

    def after_fork(self) -> None:
        """Celery and kombu drop inherited connections only in multiprocessing's own forks."""
        multiprocessing.util._run_after_forkers()  # type: ignore[attr-defined]
        self.app.set_current()

    @contextlib.contextmanager
    def worker_process(self) -> Iterator[None]:
        """Surround the work of a process that runs tasks."""
        self.after_fork()
        _state._set_task_join_will_block(True)
        self.app.loader.init_worker_process()
        signals.worker_process_init.send(sender=self.hostname)
        try:
            yield
        finally:
            signals.worker_process_shutdown.send(self.hostname, pid=os.getpid(), exitcode=0)

    @property
    def is_watched(self) -> bool:
        """Whether the app has code for `announce` to run."""
        return bool(self._bootsteps or any(signal.receivers for signal in STATE_SIGNALS))

    def announce(self, sidecar: Sidecar) -> None:
        """Run the bootsteps, and tell the app when the pool serves, is leaving, and has ended."""
        self.after_fork()
        self.timer, self.steps = timer2.Timer(), list[Any]()
        for step in self._bootsteps:
            step.include(self)  # which adds those that start and stop to `steps`
        sidecar.ready()
        while not sidecar.state.current:
            if sidecar.ending:
                return
            sidecar.wait(1)
        for step in self.steps:
            step.start(self)
        signals.worker_ready.send(sender=self)
        while not (sidecar.state.leaving or sidecar.ending):
            sidecar.wait(1)
        signals.worker_shutting_down.send(self.hostname, sig="SIGTERM", how="Warm", exitcode=0)
        while not sidecar.ending:
            sidecar.wait(1)
        for step in reversed(self.steps):
            step.stop(self)
        self.app.loader.shutdown_worker()
        signals.worker_shutdown.send(sender=self)

"""The life cycle that a Celery app expects of its worker, with the signals of each step."""

import contextlib
import multiprocessing.util
import os
import warnings
from collections.abc import Iterator
from typing import Any

import billiard
from celery import Celery, _state, platforms, signals
from celery.app import trace
from celery.exceptions import ImproperlyConfigured, SecurityError
from celery.utils import timer2
from celery.utils.imports import symbol_by_name
from celery.utils.log import mlevel
from celery.utils.nodenames import default_nodename, host_format
from celery.worker import WorkController

from jobpool.config import ConfigError, Settings
from jobpool.engines.celery.events import Events
from jobpool.pool.engine import Sidecar, Worker

STATE_SIGNALS = (signals.worker_ready, signals.worker_shutting_down, signals.worker_shutdown)


class Node(WorkController):
    """The pool as signal handlers and bootsteps see it: Celery's worker, and its consumer too."""

    event_dispatcher: Events  # once this process has opened them

    def __init__(self, app: Celery, queues: list[str], settings: Settings) -> None:
        """Do what `celery worker` does before it forks, in its order."""
        self.app, self.hostname = app, host_format(default_nodename(settings.celery_hostname))
        log_level = settings.celery_log_level
        self.consumer = self.controller = self
        self.options = {"queues": queues, "hostname": self.hostname, "loglevel": log_level}
        app.loader.init_worker()
        trace.setup_worker_optimizations(app, self.hostname)
        signals.celeryd_init.send(self.hostname, instance=self, conf=app.conf, options=self.options)
        try:
            with warnings.catch_warnings(action="ignore"):  # it refuses pickle as root
                platforms.check_privileges(app.conf.accept_content)
            self.setup_defaults(loglevel=mlevel(log_level), task_events=settings.celery_events)
            self.setup_queues(queues)
            self.setup_includes(())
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

    def open_events(self, process: Sidecar | Worker) -> Events:
        self.event_dispatcher = Events(self.app, self.hostname, bool(self.task_events), process)
        return self.event_dispatcher

    @property
    def needs_control(self) -> bool:
        """Whether the control process would have anything to do."""
        has_commands = self.app.conf.worker_enable_remote_control
        return bool(has_commands or self.task_events or signals.heartbeat_sent.receivers)

    @contextlib.contextmanager
    def worker_process(self) -> Iterator[None]:
        """Surround the work of a process that runs tasks."""
        self.after_fork()
        for library in (billiard, multiprocessing):  # or its log lines would say MainProcess
            library.current_process().name = f"Worker-{os.getpid()}"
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
        self.open_events(sidecar)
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

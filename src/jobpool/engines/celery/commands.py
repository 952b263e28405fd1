"""Celery's remote commands. Those not named here, an app's own too, keep Celery's handlers."""

import contextlib
import os
from collections.abc import Callable, Collection, Mapping
from typing import Any

from celery import platforms
from celery.utils.functional import maybe_list
from celery.worker import control
from celery.worker.state import SOFTWARE_INFO

from jobpool.engines.celery.cancelled import CancelledTasks
from jobpool.engines.celery.events import OFF, ON
from jobpool.engines.celery.inspection import Inspection
from jobpool.engines.celery.node import Node
from jobpool.engines.celery.revocations import Revocations
from jobpool.engines.celery.terminations import Terminations
from jobpool.engines.claiming.in_flight import UNDER_WAY
from jobpool.pool.engine import Sidecar
from jobpool.pool.log import log
from jobpool.queue import celery, revoked
from jobpool.queue.client import Client
from jobpool.queue.errors import BadPayload

HEARTBEAT_EVERY = 2.0
INSPECTIONS = ("active", "reserved", "scheduled", "query_task", "active_queues", "stats")
REFUSED = {
    ("shutdown",): "use `jobpool stop`",
    ("pool_restart",): "use `jobpool swap`",
    ("pool_grow", "pool_shrink", "autoscale"): "use `jobpool scale`",
    ("add_consumer",): "add the queue to pool.yml, and use `jobpool reload`",
    ("cancel_consumer",): "use `jobpool pause --queue`, or change pool.yml",
    ("rate_limit", "time_limit"): "change the task's options, and use `jobpool swap`",
    ("objgraph", "memsample", "memdump"): "use `jobpool status` for the workers' memory",
}

Handler = Callable[..., object]
Reply = Mapping[str, object]


class Commands:
    """Carries out remote commands for the whole pool."""

    def __init__(
        self, node: Node, client: Client, queues: Collection[str], sidecar: Sidecar
    ) -> None:
        self.node, self._client, self._sidecar = node, client, sidecar
        self.events = node.open_events(sidecar)
        self.revocations = Revocations(client, sidecar)
        self.cancelled = CancelledTasks(node, client, sidecar)
        self.terminations = Terminations(sidecar)
        self._inspection = Inspection(node, client, queues, sidecar)

    def handlers(self) -> dict[str, Handler]:
        """By name, as kombu calls them."""
        ours: dict[str, Handler] = {
            **{name: _stateless(getattr(self._inspection, name)) for name in INSPECTIONS},
            **{name: _refusal(name, how) for names, how in REFUSED.items() for name in names},
            "revoke": self._revoke,
            "terminate": lambda state, **options: self._revoke(state, terminate=True, **options),
            "revoke_by_stamped_headers": _stateless(self._revoke_by_stamps),
            "revoked": lambda state, **_: revoked.task_ids(self._client),
            "hello": _stateless(self._hello),
            "election": lambda state, **_: None,
            "enable_events": lambda state: self._switch_events(ON, "enabled"),
            "disable_events": lambda state: self._switch_events(OFF, "disabled"),
            "heartbeat": lambda state: self.announce("worker-heartbeat"),
        }
        # By the handler's name, which covers aliases and spares what the app has put in its place.
        return {
            name: ours.get(theirs.__name__, theirs) if _is_celerys(theirs) else theirs
            for name, theirs in control.Panel.data.items()
        }

    def announce(self, event: str) -> None:
        if self.events.enabled:
            active = sum(bool(worker.running) for worker in self._sidecar.workers("celery"))
            figures = {"active": active, "processed": sum(self._sidecar.attempts().values())}
            load = [round(each, 2) for each in os.getloadavg()]
            self.events.send(event, freq=HEARTBEAT_EVERY, loadavg=load, **figures, **SOFTWARE_INFO)

    def _revoke(
        self, state: object, task_id: Any, terminate: bool = False, signal: Any = None, **_: object
    ) -> Reply:
        ids = list(dict.fromkeys(maybe_list(task_id) or ()))
        running = self._revoke_all(list(map(revoked.of_id, ids)), terminate, signal)
        if others := [each for each in ids if each not in running]:
            control.revoke(state, others)  # newer versions store their state at once
        if terminate:
            return {"ok": f"terminate: {', '.join(running) or 'tasks unknown'}"}
        return {"ok": f"tasks {set(ids)} flagged as revoked"}

    def _revoke_by_stamps(
        self, headers: Any, terminate: bool = False, signal: Any = None, **_: object
    ) -> Reply:
        if isinstance(headers, list):  # from the command line
            headers = dict(each.split("=", 1) for each in headers)
        running = self._revoke_all(revoked.of_stamps(headers), terminate, signal)
        ids = ", ".join(running) if terminate else ""
        ended = f"and terminated {ids}" if ids else "but not terminated"
        return {"ok": f"headers {headers} flagged as revoked, {ended}"}

    def _revoke_all(self, revocations: list[bytes], terminate: bool, signal: Any) -> list[str]:
        """Returns the ids of those that run here."""
        self.revocations.add(revocations)  # first, so that a task either sees it or is seen below
        number, wanted, running = platforms.signals.signum(signal or "TERM"), set(revocations), []
        for worker, ticket, raw in self._inspection.held(UNDER_WAY):
            with contextlib.suppress(BadPayload):
                task = celery.describe(envelope := celery.parse(raw))
                if wanted.intersection(revoked.of_task(task.id, envelope.get("headers"))):
                    running.append(task.id)
                    if terminate:
                        log.info("terminating %s %s, as it was revoked", task.name, task.id)
                        self.terminations.add(worker, ticket, number)
        self.terminations.enforce()
        return running

    def _hello(self, from_node: str, **_: object) -> Reply:
        """One of Celery's own workers is starting, and asks what has been revoked."""
        return {"revoked": revoked.task_ids(self._client), "clock": self.events.forward()}

    def _switch_events(self, position: int, word: str) -> Reply:
        before = self.events.enabled
        self.events.switch(position)
        if self.events.enabled == before:
            return {"ok": f"task events already {word}"}
        log.info("Celery's events are %s by a remote command", word)
        self.announce("worker-online")
        return {"ok": f"task events {word}"}


def _is_celerys(handler: Handler) -> bool:
    return bool(handler.__module__ == control.__name__)


def _stateless(method: Handler) -> Handler:
    return lambda state, **arguments: method(**arguments)


def _refusal(name: str, remedy: str) -> Handler:
    def refuse(state: object, **_: object) -> Reply:
        message = f"jobpool does not obey {name}; {remedy}"
        log.warning("%s", message)  # most callers do not wait for a reply
        return {"error": message}

    return refuse

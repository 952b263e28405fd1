"""Celery's events. A pool is one node, whose processes share a switch and a logical clock."""

import time
from typing import Any

from celery import Celery
from celery.worker.request import Request

from jobpool.pool.engine import Sidecar, Worker
from jobpool.pool.log import Outage

SWITCH, CLOCK = 0, 1  # words in shared memory
AS_CONFIGURED, ON, OFF = range(3)
REST = 1.0  # after a failure, so that an outage does not slow every task

# Nothing waits for a broker that is away.
IMPATIENT = {"socket_timeout": 5, "socket_connect_timeout": 5, "max_retries": 0}


class Events:
    """Stands in for Celery's EventDispatcher. It connects only once it has something to send."""

    def __init__(
        self, app: Celery, hostname: str, configured: bool, process: Sidecar | Worker
    ) -> None:
        self._app, self.hostname = app, hostname
        self._words = memoryview(process.shared_memory("celery events", 16)).cast("q")
        self._is_on = (configured, True, False)  # by the switch's position
        self._dispatcher: Any = None
        self._outage, self._rest_until = Outage("sending Celery's events"), 0.0

    @property
    def enabled(self) -> bool:
        return self._is_on[self._words[SWITCH]]

    def switch(self, position: int) -> None:
        self._words[SWITCH] = position

    def forward(self) -> int:
        """For the dispatcher. Two events may get one time, which their timestamps then order."""
        self._words[CLOCK] = value = max(self._words[CLOCK], self._app.clock.value) + 1
        return int(value)

    def send(self, type: str, **fields: Any) -> None:
        """An event that cannot be sent is dropped, as it is when nobody listens."""
        if not self.enabled or time.monotonic() < self._rest_until:
            return
        try:
            self._dispatcher = self._dispatcher or self._connect()
            self._dispatcher.send(type, **fields)
        except Exception as error:
            self._outage.began(error)
            self._rest_until = time.monotonic() + REST
            if self._dispatcher:
                self._dispatcher.connection.collect()
                self._dispatcher = None
        else:
            self._outage.ended()

    def _connect(self) -> Any:
        connection = self._app.connection_for_write(transport_options=IMPATIENT)
        dispatcher = self._app.events.Dispatcher(
            connection, self.hostname, buffer_while_offline=False
        )
        dispatcher.clock = self
        return dispatcher


def announce_receipt(request: Request) -> None:
    """This event alone gives a monitor the task's name and arguments."""
    request.send_event(
        "task-received",
        name=request.name,
        args=request.argsrepr,
        kwargs=request.kwargsrepr,
        root_id=request.root_id,
        parent_id=request.parent_id,
        retries=request.request_dict.get("retries", 0),
        eta=request.eta and request.eta.isoformat(),
        expires=request.expires and request.expires.isoformat(),
    )

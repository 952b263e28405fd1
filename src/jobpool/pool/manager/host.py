"""What the manager needs from the program around it."""

from __future__ import annotations

import signal
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Protocol

from jobpool.config import Config

if TYPE_CHECKING:
    from jobpool.pool.manager.events import Request
    from jobpool.pool.manager.manager import Manager


class Host(Protocol):
    """Everything that concerns other programs: pidfiles, init systems, other generations."""

    bequest: Mapping[str, Any] | None  # from the running pool, if this one is to replace it
    outlives_workers: bool  # as PID 1 must, whose exit would kill them

    def read_config(self) -> Config: ...

    def take_office(self, manager: Manager) -> Mapping[str, Any] | None:
        """Become the pool's current manager. Returns the predecessor's last bequest."""

    def announce(self, manager: Manager) -> None:
        """Tell whoever waits that the pool is at work."""

    def tick(self, manager: Manager) -> None: ...

    def relay(self, number: signal.Signals) -> bool:
        """Pass a signal on, if this process only stands in for a later manager."""

    def stopping(self) -> None:
        """The pool was told to stop, so no manager that is still starting may take over."""

    def serve(self, manager: Manager, request: Request) -> None:
        """Answer a request that the manager does not know."""

    def depart(self) -> None:
        """Called as the manager or the housekeeper ends, so that the last one out can tidy up."""

    def inform(self, manager: Manager) -> None:
        """Signal 29."""

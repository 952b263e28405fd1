"""What the housekeeper's threads work from."""

import threading
from collections.abc import Callable

from jobpool.pool.engine import Housekeeping
from jobpool.pool.generation import Generation
from jobpool.pool.messages import ManagerState


class Context:
    def __init__(self, generation: Generation, manager_state: ManagerState) -> None:
        self.generation = generation
        self.manager_state = manager_state
        self.housekeeping_by_engine: dict[str, Housekeeping] = {}
        self._changed = threading.Condition()

    def brief(self, manager_state: ManagerState) -> None:
        if manager_state != self.manager_state:
            with self._changed:
                self.manager_state = manager_state
                self._changed.notify_all()

    def wait_for(
        self, condition: Callable[[ManagerState], object], timeout: float | None = None
    ) -> bool:
        with self._changed:
            return bool(self._changed.wait_for(lambda: condition(self.manager_state), timeout))

    def groups_of(self, engine: str) -> list[str]:
        manager_state = self.manager_state
        return [
            name
            for name in manager_state.counts
            if manager_state.config.group(name).engine == engine
        ]

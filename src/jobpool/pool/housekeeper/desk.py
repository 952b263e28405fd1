"""What the housekeeper's threads work from."""

import threading
from collections.abc import Callable

from jobpool.pool.engine import Steward
from jobpool.pool.generation import Generation
from jobpool.pool.messages import Briefing


class Desk:
    def __init__(self, generation: Generation, briefing: Briefing) -> None:
        self.generation = generation
        self.briefing = briefing
        self.stewards: dict[str, Steward] = {}
        self._changed = threading.Condition()

    def brief(self, briefing: Briefing) -> None:
        if briefing != self.briefing:
            with self._changed:
                self.briefing = briefing
                self._changed.notify_all()

    def wait_for(
        self, condition: Callable[[Briefing], object], timeout: float | None = None
    ) -> bool:
        with self._changed:
            return bool(self._changed.wait_for(lambda: condition(self.briefing), timeout))

    def groups_of(self, engine: str) -> list[str]:
        briefing = self.briefing
        return [name for name in briefing.counts if briefing.config.group(name).engine == engine]

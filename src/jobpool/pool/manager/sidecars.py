"""The manager's children that are not workers, each started again whenever it ends."""

import math
import os
import signal
import time
from collections import deque
from collections.abc import Callable
from functools import partial

from jobpool.config import Config
from jobpool.pool import sidecar
from jobpool.pool.control import Refused
from jobpool.pool.engine import ManagerState
from jobpool.pool.generation import Generation, LoadedCounts, Mailbox
from jobpool.pool.housekeeper.config_loader import ask_loader
from jobpool.pool.housekeeper.housekeeper import Housekeeper
from jobpool.pool.log import Outage, log
from jobpool.pool.manager.reconcile import FROM_OUTSIDE, backoff
from jobpool.pool.processes import fork
from jobpool.pool.worker_state import describe_exit

LOADER_TIMEOUT = 10.0
# A sidecar keeps failing if it has crashed so often in so many seconds, until one is steady.
CRASHES, CRASH_WINDOW = 3, 300.0
STEADY_MARGIN = 10.0  # by which a steady one has outlived the last


class Child:
    """A child that runs `main`, and is forked again, with a backoff, when it ends."""

    def __init__(self, name: str, main: Callable[[], None], generation: Generation) -> None:
        self.name, self._main = name, main
        self._own_group = not generation.behaviour.single_process_group
        self.pid: int | None = None
        self.started = 0.0
        self._failures = 0

    def keep_up(self) -> float:
        """Returns when to be called again."""
        due = self.started + backoff(self._failures)
        if self.pid is None and due <= time.monotonic():
            self.started = time.monotonic()
            try:
                self.pid = fork(self._main, own_group=self._own_group)
            except OSError as error:
                log.error("cannot fork the %s, and will try again: %s", self.name, error)
                self._failures += 1
        return math.inf if self.pid else due

    def ended(self, status: int) -> None:
        self.pid = None
        self._failures = 0 if status in FROM_OUTSIDE else self._failures + 1
        if status:
            log.warning("the %s %s", self.name, describe_exit(status))

    def signal(self, number: int) -> None:
        if self.pid:
            os.kill(self.pid, number)

    def kill(self) -> None:
        if self.pid:
            os.kill(self.pid, signal.SIGKILL)
            os.waitpid(self.pid, 0)
            self.pid = None


class InformedChild(Child):
    """A child that is sent the manager's state whenever that changes."""

    def __init__(
        self, name: str, generation: Generation, state: Callable[[], ManagerState], mailbox: Mailbox
    ) -> None:
        super().__init__(name, self._run, generation)
        self._generation, self._state, self._mailbox = generation, state, mailbox
        self._told: ManagerState | None = None
        self._let_go_at = math.inf
        self.finished = False  # it has ended for good

    def keep_up(self) -> float:
        return math.inf if self.finished else super().keep_up()

    def let_go(self) -> None:
        """The last worker has left."""
        self._let_go_at = min(self._let_go_at, time.monotonic())
        self._generation.manager_pipe.close()

    def update(self) -> None:
        state = self._state()
        if state != self._told and self._mailbox.post(state):
            self._told = state

    def _run(self) -> None:
        raise NotImplementedError


class HousekeeperProcess(InformedChild):
    """The housekeeper, from the manager's side."""

    def __init__(
        self,
        generation: Generation,
        state: Callable[[], ManagerState],
        clean_up: Callable[[], None],
    ) -> None:
        super().__init__("housekeeper", generation, state, generation.to_housekeeper)
        self._clean_up = clean_up

    def ended(self, status: int) -> None:
        super().ended(status)
        # If it was killed, another does the rest.
        self.finished = self._let_go_at < math.inf and status not in FROM_OUTSIDE

    def _run(self) -> None:
        Housekeeper(self._generation, self._state()).run()
        log.disabled = True  # its threads are about to lose the embedded server, which is no news
        self._clean_up()


class EngineSidecar(InformedChild):
    """An engine's sidecar, from the manager's side."""

    def __init__(
        self, generation: Generation, state: Callable[[], ManagerState], engine: str, name: str
    ) -> None:
        super().__init__(f"{name} process", generation, state, Mailbox())
        self._engine, self._role = engine, name
        self.was_ready = False
        self._boot_failure = ""
        self._crashed_at = deque([-math.inf] * CRASHES, maxlen=CRASHES)
        self._last_life = 0.0

    def keep_up(self) -> float:
        if not self.pid:
            list(self._mailbox.collect())  # older than the state that the next one starts with
        elif time.monotonic() > self._let_go_at + sidecar.EXIT_TIMEOUT + 1:
            self.signal(signal.SIGKILL)
        return super().keep_up()

    def let_go(self) -> None:
        super().let_go()
        self.finished |= not self.pid

    def ended(self, status: int) -> None:
        super().ended(status)
        self.finished = self._let_go_at < math.inf or (not status and self._state().leaving)
        self._boot_failure = f"it {describe_exit(status)}; the log has the cause"
        if status and status not in FROM_OUTSIDE:
            self._crashed_at.append(now := time.monotonic())
            self._last_life = now - self.started

    def problem(self) -> str | None:
        """For the health check, if it keeps failing."""
        now = time.monotonic()
        is_steady = self.pid and now > self.started + self._last_life + STEADY_MARGIN
        if is_steady or now > self._crashed_at[0] + CRASH_WINDOW:
            return None
        return f"the {self.name} keeps failing: {self._boot_failure}"

    def has_started(self, *, must: bool) -> bool:
        """Whether it is ready or has failed to be. If it `must` be, that raises Refused."""
        timeout = self._state().config.settings.boot_timeout
        if self.pid and time.monotonic() > self.started + timeout:
            self._boot_failure = f"not ready within boot_timeout ({timeout:g} s)"
        if must and self._boot_failure and not self.was_ready:
            raise Refused(f"the new {self.name} does not start: {self._boot_failure}")
        return self.was_ready or bool(self._boot_failure)

    def _run(self) -> None:
        main = partial(sidecar.main, self._engine, self._role, self._state(), self._mailbox)
        self._generation.run(main)


def engine_sidecars(
    generation: Generation, state: Callable[[], ManagerState]
) -> dict[str, EngineSidecar]:
    return {
        name: EngineSidecar(generation, state, engine_name, name)
        for engine_name, engine in generation.application.engines.items()
        for name in engine.sidecars(burst=generation.behaviour.burst)
    }


class LoaderProcess(Child):
    """The config loader, from the manager's side."""

    def __init__(self, generation: Generation, config: Config, period: float) -> None:
        def main() -> None:
            generation.run(partial(ask_loader, environment=config.environment, reset=self._reset))

        super().__init__("config loader", main, generation)
        self.outage = Outage("the config loader")
        self.answered = False  # with counts or with an error, since the start or the last reset
        self._timeout = period + LOADER_TIMEOUT
        self._import_timeout = config.settings.boot_timeout if generation.spawner else 0
        self._heard_at = 0.0
        self._reset = False

    def keep_up(self) -> float:
        since = (
            self._heard_at if self._heard_at > self.started else self.started + self._import_timeout
        )
        if self.pid and time.monotonic() > since + self._timeout:
            self.heard(
                LoadedCounts(None, f"no answer in {LOADER_TIMEOUT:g} s; the last counts stay")
            )
            self.kill()
        return super().keep_up()

    def heard(self, answer: LoadedCounts) -> None:
        self.answered, self._heard_at = True, time.monotonic()
        if answer.counts is None:
            self.outage.began(answer.error)
        else:
            self.outage.ended()

    def ended(self, status: int) -> None:
        super().ended(status)
        self.heard(LoadedCounts(None, f"its process {describe_exit(status)}"))

    def reset(self) -> None:
        """In a new process, as the old one may be hanging."""
        self.kill()
        self._reset, self.answered = True, False

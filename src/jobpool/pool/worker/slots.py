"""A group's slots: locks that hold it to its count across reloads, swaps and crashes."""

from pathlib import Path

from jobpool.pool.locks import LockFile

SLOT_SEARCH = 0  # held by the one worker that is looking for a slot
IDLE_TURN = 1  # held by the one idle worker that waits on the store
FIRST = 2  # then two bytes a slot: the worker's, and that of a process it forks for a job


class Slots:
    """A group's lock file, and the slot that this worker holds in it."""

    def __init__(self, path: Path) -> None:
        self.locks = LockFile(path)
        self._mine: int | None = None

    def try_take(self, ceiling: int, hint: int) -> bool:
        """Call it holding SLOT_SEARCH, so that no slot is taken between counting and taking."""
        if self._over_ceiling(ceiling):
            return False
        for offset in range(ceiling):
            byte = FIRST + 2 * ((hint + offset) % ceiling)
            if self.locks.take(byte, 2):
                self.locks.release(byte + 1)
                self._mine = byte
                return True
        return False

    def join(self) -> None:
        """In a job's process: keep the slot taken even if the worker dies first."""
        if self._mine is not None:
            self.locks.take(self._mine + 1)

    def hold_on(self) -> bool:
        """Lock the slot again, in case a job has dropped it. False if it is another's by now."""
        return self._mine is None or self.locks.take(self._mine)

    def release(self) -> None:
        mine, self._mine = self._mine, None  # first, or a signal handler might lock it again
        if mine is not None:
            self.locks.release(mine)

    def _over_ceiling(self, ceiling: int) -> bool:
        """After a count has fallen, jobs that are finishing in higher slots still count."""
        if self.locks.holder(FIRST + 2 * ceiling, 0) is None:
            return False
        taken, byte = 0, FIRST
        while self.locks.holder(byte, 0) is not None:
            taken += self.locks.holder(byte, 2) is not None
            byte += 2
        return taken >= ceiling

"""The housekeeper's part in the figures by job name: counting deaths, and collecting."""

import contextlib
import fcntl
import threading

from jobpool.pool.engine import Context, Death
from jobpool.pool.job_figures import Counters, add_up, read, take_uncollected
from jobpool.pool.run_dir import RunDir
from jobpool.pool.scoreboard import Scoreboard
from jobpool.pool.shown_jobs import jobs_of
from jobpool.pool.worker_state import Row
from jobpool.store import Figures


def count_death(run_dir: RunDir, row: Row, death: Death) -> None:
    """Count the attempts that ended with a worker. A kill is a failure only of what was overdue."""
    jobs, died = jobs_of(row, run_dir), row.found_dead_at
    overdue = [job for job in jobs if 0 < job.deadline <= died] or jobs[:1]
    counters = Counters(run_dir.figures(row.generation, row.index))
    for job in jobs:
        failed = not death.blameless and (not death.killed_for or job in overdue)
        counters.add(job.name, Figures(1, int(failed), max(died - job.started, 0)))


class Collector:
    """Moves what is new in all generations' files into the pool's totals, and keeps it as news.

    During a swap two housekeepers do this. Under a lock, whichever comes first takes it.
    """

    def __init__(self, board: Scoreboard, context: Context) -> None:
        self._board, self._run_dir, self._context = board, board.run_dir, context
        self._lock, self._closed = threading.Lock(), False
        self._news: dict[str, Figures] = {}
        self._endings = 0  # on the scoreboard, as of the last collection

    def totals(self) -> dict[str, Figures]:
        """Since the pool started."""
        with self._lock:
            self._collect()
            return read([self._run_dir.total_figures])

    def take_news(self, *, last: bool = False) -> dict[str, Figures]:
        """Since the previous call. After the `last`, the run directory is left alone."""
        with self._lock:
            self._collect(wait=last)
            news, self._news, self._closed = self._news, {}, self._closed or last
            return news

    def _collect(self, *, wait: bool = False) -> None:
        endings = sum(sum(row.endings[:]) for row in self._board.all_rows())
        if self._closed or endings == self._endings:
            return
        with contextlib.suppress(OSError), self._run_dir.total_figures.open("ab") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
            paths, found = self._run_dir.all_figures(), dict[str, Figures]()
            in_use = {self._board.generation, *(row.generation for row in self._board.rows())}
            for path in paths:
                add_up(found, take_uncollected(path))
                # Not by an old release: the new one may be between two workers.
                if self._context.state.serving and self._run_dir.generation_of(path) not in in_use:
                    path.unlink()
            totals = Counters(self._run_dir.total_figures)
            for name, figures in found.items():
                totals.add(name, figures)
            add_up(self._news, found.items())
            self._endings = endings

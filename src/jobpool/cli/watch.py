"""`swap --watch`: telling from its jobs that a release is bad, although it has started well."""

import shlex
import time
from collections.abc import Iterator, Mapping
from dataclasses import asdict

import click
import msgspec

from jobpool.cli.common import ask
from jobpool.config import redact
from jobpool.daemon.options import Selection
from jobpool.daemon.registry import NOT_RUNNING, manager_of
from jobpool.pool import job_figures
from jobpool.pool.control import Description, Refused
from jobpool.pool.processes import printable
from jobpool.pool.run_dir import RunDir
from jobpool.store import OTHER_JOBS, Figures

ENOUGH_ATTEMPTS = 20
POLL = 0.1
MOST_SHOWN = 10

ByName = Mapping[str, Figures]


class Watch:
    """Compares the jobs of the release that takes over with those of the one before it.

    Make it before the swap, while the old release's figures are still there.
    """

    def __init__(self, run_dir: RunDir, selection: Selection) -> None:
        self._run_dir, self._selection = run_dir, selection
        self._before = self._figures(self._describe())
        self._began = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())

    def run(self, seconds: float) -> str:
        """Returns what it has seen. Raises Refused as soon as the release is shown to be bad."""
        deadline = time.monotonic() + seconds
        pool = self._describe()
        click.echo(f"watching its jobs for {seconds:g} s", err=True)
        while True:
            if manager_of(self._run_dir) != pool.pid and self._is_replaced(pool):
                return "another swap has taken over, which ends this watch"
            after = self._figures(pool)
            failing = newly_failing(self._before, after)
            if any(figures.attempts >= ENOUGH_ATTEMPTS for figures in failing.values()):
                raise Refused("\n".join(map(printable, self._evidence(failing, pool))))
            if time.monotonic() >= deadline:
                total = sum(after.values(), Figures())
                return f"the watch is over: {_share(total)} failed"
            time.sleep(POLL)

    def _is_replaced(self, pool: Description) -> bool:
        try:
            return self._describe().generation != pool.generation
        except Refused as refusal:
            if refusal.status == NOT_RUNNING:
                raise Refused("the pool has ended during the watch; see its log") from None
            raise

    def _describe(self) -> Description:
        return msgspec.convert(ask(self._run_dir, "describe"), Description)

    def _figures(self, pool: Description) -> ByName:
        return job_figures.of_generation(self._run_dir, pool.generation or 0)

    def _evidence(self, failing: ByName, pool: Description) -> Iterator[str]:
        names = sorted(failing, key=lambda name: -failing[name].failures)
        yield "the new release is running, and fails its jobs:"
        for name in names[:MOST_SHOWN]:
            before = _share(self._before[name]) if name in self._before else "no attempts"
            yield f"  {name}: {_share(failing[name])} failed; before the swap, {before}"
        if len(names) > MOST_SHOWN:
            yield f"  and {len(names) - MOST_SHOWN} more"
        # Any other engine is `module:function`, whose failures the pool does not keep.
        if any(":" not in group.engine for group in pool.groups.values()):
            yield "once a good release is running, this retries them:"
            if len(names) > MOST_SHOWN or OTHER_JOBS in names:
                yield self._retry_command()
            else:
                yield from (self._retry_command("--job", name) for name in names)

    def _retry_command(self, *filters: str) -> str:
        chosen = {name: value for name, value in asdict(self._selection).items() if value}
        options = [f"--{name.replace('_', '-')}={redact(value)}" for name, value in chosen.items()]
        words = ["jobpool", "failed", "retry", *filters, "--since", self._began, *options]
        return f"  {shlex.join(words)}"


def newly_failing(before: ByName, after: ByName) -> dict[str, Figures]:
    """The jobs of whose attempts over half fail, where under a tenth did, or none was made."""

    def was_sound(name: str) -> bool:
        return name not in before or 10 * before[name].failures < before[name].attempts

    return {n: now for n, now in after.items() if 2 * now.failures > now.attempts and was_sound(n)}


def _share(figures: Figures) -> str:
    return f"{figures.failures:,} of {figures.attempts:,} attempts"

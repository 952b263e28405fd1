"""The answer to "is anything wrong?"."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from jobpool.fleet import Counts, JobRow, Pauses, Queue
from jobpool.queue.history import History
from jobpool.queue.pools import PoolInfo
from jobpool.store import Figures
from jobpool.web import formats
from jobpool.web.formats import counted, duration, percent
from jobpool.web.visit import url

LONG_WAIT = 300  # seconds
RECENT_MINUTES, FEW_ATTEMPTS, HIGH_FAILURE_RATE = 5, 10, 0.1
RECENT_FAILURE = 3600
MOST_OF_A_KIND = 3

Tone = Literal["bad", "warn"]


class Finding(NamedTuple):
    """Something that is wrong ("bad") or worth knowing ("warn"), and the page that has more."""

    tone: Tone
    text: str
    link: str
    stands_for: int = 1


def of_pools(pools: Sequence[PoolInfo], counts: Counts) -> Iterator[Finding]:
    page = url("pools.index")
    for problem in counts.problems:
        yield Finding("bad", problem, page)
    if not any(pool.serving for pool in pools):
        yield Finding("bad" if counts.waiting else "warn", "No pool is running.", page)
    found = [
        Finding("bad", f"{pool.appname} on {pool.host}: {problem}", page)
        for pool in pools
        for problem in pool.problems
    ]
    yield from _first_few(found, "problem", page)
    paused = [
        Finding("warn", f"{pool.appname} on {pool.host} is paused.", page)
        for pool in pools
        if pool.paused and pool.serving
    ]
    yield from _first_few(paused, "paused pool", page)


def of_queues(queues: Sequence[Queue], pauses: Pauses) -> Iterator[Finding]:
    page = url("queues.index")
    if pauses.everywhere:
        yield Finding(
            "warn", f"All queues were paused {formats.relative(pauses.everywhere)}.", page
        )
        return
    troubled = [(tone, queue) for queue in queues if (tone := tone_of(queue))]
    troubled.sort(key=lambda pair: (pair[0], -pair[1].waiting))
    for tone, queue in troubled[:MOST_OF_A_KIND]:
        yield Finding(tone, _about(queue), url("queues.index", q=queue.name))
    yield from _summed_up([tone for tone, _ in troubled[MOST_OF_A_KIND:]], "queue", page)


def of_failures(hour: History, failed: int, latest: Sequence[JobRow]) -> Iterator[Finding]:
    page = url("failures.index")
    recent = sum((point.figures for point in hour.points[-RECENT_MINUTES:]), Figures())
    if recent.attempts >= FEW_ATTEMPTS and recent.failures >= HIGH_FAILURE_RATE * recent.attempts:
        rate = percent(recent.failures / recent.attempts)
        text = f"{rate} of attempts have failed in the last {RECENT_MINUTES} minutes."
        yield Finding("bad", text, page)
    if latest and latest[0].at and formats.since(latest[0].at) < RECENT_FAILURE:
        last = f"{latest[0].name}, {formats.relative(latest[0].at)}"
        yield Finding("warn", f"{counted(failed, 'job')} failed for good. The last: {last}.", page)


def tone_of(queue: Queue) -> Tone | None:
    """None for a queue that is as it should be. To wait for a limit is no trouble."""
    reason = queue.why and queue.why.reason
    if queue.paused:
        return "warn"
    if reason in ("unserved", "stalled"):
        return "bad"
    return "warn" if reason != "limit" and (queue.oldest or 0) > LONG_WAIT else None


def _about(queue: Queue) -> str:
    jobs = counted(queue.waiting, "job")
    if queue.paused:
        return f"The queue {queue.name} is paused, with {jobs} waiting."
    wait = f" for up to {duration(queue.oldest)}" if queue.oldest else ""
    why = f": {queue.why.text}" if queue.why else ""
    return f"The queue {queue.name} has {jobs} waiting{wait}{why}."


def _first_few(found: list[Finding], noun: str, page: str) -> Iterator[Finding]:
    yield from found[:MOST_OF_A_KIND]
    yield from _summed_up([each.tone for each in found[MOST_OF_A_KIND:]], noun, page)


def _summed_up(tones: list[Tone], noun: str, page: str) -> Iterator[Finding]:
    for tone, count in Counter(tones).items():
        yield Finding(tone, f"And {counted(count, f'more {noun}')}.", page, count)

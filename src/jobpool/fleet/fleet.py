"""The one interface over the data in Redis, under the commands and the dashboard alike."""

import copy
import logging
import os
import time
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any, Self

from msgspec.structs import replace

from jobpool.config import DEFAULT_NAMESPACE, default_redis, find_redis
from jobpool.fleet import actions, failure_groups, listing
from jobpool.fleet.known_stores import KnownStores
from jobpool.fleet.lists.rows import moment
from jobpool.fleet.lists.store import ListStore
from jobpool.fleet.queues import Conditions
from jobpool.fleet.refs import Cursor, GroupRef, JobRef, QueueRef, parse
from jobpool.fleet.schedules import Runnable, of_beat, of_cron
from jobpool.fleet.stores import DONE, GONE, PAGE, Failures, Source, Store, Tally
from jobpool.fleet.types import (
    Changed,
    Counts,
    FailureGroup,
    Filter,
    JobDetail,
    JobRow,
    Page,
    Pauses,
    Queue,
    Schedule,
)
from jobpool.queue import history, pauses
from jobpool.queue.batch_status import BatchStatus
from jobpool.queue.batches import Batch, Batches
from jobpool.queue.client import Client
from jobpool.queue.enqueuer import checked_queue
from jobpool.queue.limits import Limits, LimitStatus
from jobpool.queue.locations import Location
from jobpool.queue.parameters import Parameters, published
from jobpool.queue.pools import PoolInfo, read_pools
from jobpool.queue.status import State
from jobpool.store import Figures

ANY = Filter()
PREFETCH_ENDS = 0.05  # seconds after which no job starts that was claimed before a pause


class Fleet:
    """All pools, queues and jobs of one namespace, whatever their engine.

    It finds Redis as `App` does, unless told here, and is safe to share between threads.
    `store_urls` have the passwords of engines' other servers, which pools do not publish.
    """

    def __init__(
        self,
        redis: str | None = None,
        namespace: str | None = None,
        *,
        store_urls: Sequence[str] = (),
        stores: Sequence[Location] = (),
    ) -> None:
        if redis is None or namespace is None:
            found_url, found_namespace = find_redis(None)
            redis, namespace = redis or found_url, namespace or found_namespace
        self.client = Client(redis or default_redis(), namespace or DEFAULT_NAMESPACE)
        urls = [*store_urls, *os.environ.get("JOBPOOL_STORE_URLS", "").split()]
        self._stores, self._actor = KnownStores(self.client, urls, stores), ""
        self._level = logging.INFO

    def acting_as(self, actor: str, level: int = logging.INFO) -> Self:
        """The same fleet, whose changes are logged under this name and at this level."""
        other = copy.copy(self)
        other._actor, other._level = actor, level
        return other

    def problems(self) -> list[str]:
        """Names each store that is out of reach, and so is missing from all listings."""
        return self._stores.problems()

    # Pools and figures

    def pools(self) -> list[PoolInfo]:
        return read_pools(self.client)

    def history(self, span: str) -> history.History:
        """Throughput, failures, waiting time and deploys over an "hour", a "day" or a "week"."""
        return history.read_history(self.client, span)

    def job_figures(self) -> dict[str, Figures]:
        """The last hour's, by job name."""
        return history.read_job_figures(self.client)

    def parameters(self) -> dict[str, Parameters]:
        """The names of jobs' positional parameters, as pools have published them."""
        stores = self._stores.reachable()
        return {name: each for store in stores for name, each in published(store.client).items()}

    def counts(self) -> Counts:
        states: tuple[State, ...] = ("waiting", "scheduled", "running", "failed")
        lengths = ([each.length or 0 for each in self._sources([state], ANY)] for state in states)
        waiting, scheduled, running, failed = map(sum, lengths)
        return Counts(waiting, scheduled, running, failed, tuple(self.problems()))

    # Queues

    def queues(self) -> list[Queue]:
        """Those that Redis lists, that a pool names or that are paused, by name."""
        pools, paused, found = self.pools(), self._paused(), list[Queue]()
        for store in reversed(self._stores.reachable()):
            conditions = Conditions(store.engine, pools, paused, store.own_pause())
            also = set(conditions.named)
            if store is self._stores.own:  # which comes last
                also |= paused.keys() - {pauses.EVERYWHERE, *(queue.name for queue in found)}
            found += map(conditions.queue, store.backlogs(also))
        return sorted(found, key=lambda queue: (queue.name, queue.engine))

    def pauses(self) -> Pauses:
        times = {queue: at for queue, since in self._paused().items() if (at := moment(since))}
        return Pauses(times.pop(pauses.EVERYWHERE, None), times)

    def pause(self, queue: str | None = None) -> None:
        """Start no more jobs of this queue, or of any, on any host. Running jobs go on."""
        self._set_pause(queue, True)
        time.sleep(PREFETCH_ENDS)

    def resume(self, queue: str | None = None) -> None:
        """Lift the pause of this queue, or the one of all queues. Neither lifts the other."""
        self._set_pause(queue, False)

    def clear_queue(self, ref: str) -> Changed:
        """Cancel the jobs that waited when a `Queue` was read, and still do."""
        queue: QueueRef = parse(ref, QueueRef)
        done = self._stores.named(queue.store).clear(queue)
        tally = Tally({DONE: done, GONE: queue.count - done})
        return self._changed(f"cleared the queue {queue.queue!r} of", tally, ())

    # Jobs

    def jobs(
        self,
        state: State | None = None,
        where: Filter = ANY,
        *,
        cursor: str | None = None,
        limit: int = 50,
    ) -> Page[JobRow]:
        """One bounded step through the jobs of a state, or of all states in turn."""
        if state not in (None, *listing.STATES):
            raise ValueError(f"no state is named {state!r}; there are {', '.join(listing.STATES)}")
        sources = self._sources([state] if state else listing.STATES, where)
        page = listing.step(sources, where, _cursor(cursor), _checked(limit))
        return replace(page, items=self._with_reasons(page.items))

    def all_jobs(self, state: State | None = None, where: Filter = ANY) -> Iterator[JobRow]:
        """The jobs of every step."""
        page = self.jobs(state, where, limit=64)  # as the caller may stop early
        yield from page.items
        while page.cursor:
            page = self.jobs(state, where, cursor=page.cursor, limit=10 * PAGE)
            yield from page.items

    def job(self, id: str = "", *, ref: str = "") -> JobDetail | None:
        """One job, if its ref, its record or one step of a search finds it."""
        detail = self._at(ref) if ref else None
        if id and not detail:
            looks = (store.look_up(id) for store in self._stores.reachable())
            detail = next(filter(None, looks), None)
            if not detail or not detail.job.ref:
                detail = self._search(detail.job.run if detail else id) or detail
        return detail and replace(detail, job=self._with_reasons([detail.job])[0])

    def progress(self, id: str) -> float | None:
        """What a job has last reported. This reads its record, and makes no search."""
        detail = self._stores.own.look_up(id)
        return detail.job.progress if detail else None

    def cancel(self, refs: Iterable[str]) -> Changed:
        """Cancel waiting, scheduled or running jobs."""
        jobs = _parse_all(refs, JobRef)
        return self._changed("cancelled", actions.on_jobs(self._stores, jobs, "cancel"), jobs)

    def cancel_job(self, id: str) -> Changed:
        """Cancel a job by its id, however long the search for it takes."""
        for store in self._stores.reachable():
            if result := store.cancel_by_id(id, search=True):
                return self._changed(f"cancelled {id!r}:", Tally([result]), ())
        unended = (row for state in listing.UNENDED for row in self.all_jobs(state, Filter(id=id)))
        row = next(unended, None)
        return self.cancel([row.ref]) if row else Changed(gone=1)

    def run_now(self, refs: Iterable[str]) -> Changed:
        """Move scheduled jobs to the ends of their queues."""
        jobs = _parse_all(refs, JobRef)
        return self._changed(
            "brought forward", actions.on_jobs(self._stores, jobs, "run_now"), jobs
        )

    def count(self, refs: Iterable[str]) -> int:
        """The most jobs that an action on these refs can touch."""
        return sum(ref.count for ref in _parse_all(refs, JobRef | GroupRef | QueueRef))

    # Failures

    def failure_groups(
        self, where: Filter = ANY, *, cursor: str | None = None
    ) -> Page[FailureGroup]:
        """The newest 10,000 failures by job and exception, the largest group first."""
        sources = [each for each in self._sources(["failed"], where) if isinstance(each, Failures)]
        return failure_groups.step(sources, where, _cursor(cursor))

    def retry(self, refs: Iterable[str], *, to: str | None = None) -> Changed:
        """Move failures, and groups of them, back to their queues or to another."""
        failures, to = _parse_all(refs, JobRef | GroupRef), to and checked_queue(to)
        return self._changed("retried", actions.retry(self._stores, failures, to), failures)

    def delete(self, refs: Iterable[str]) -> Changed:
        """Delete failures, and groups of them, for good."""
        failures = _parse_all(refs, JobRef | GroupRef)
        return self._changed("deleted", actions.delete(self._stores, failures), failures)

    # Schedules, limits and batches

    def schedules(self) -> list[Schedule]:
        return [schedule for schedule, _ in self._schedules()]

    def run_schedule(self, name: str) -> str | None:
        """Enqueue a schedule's job now. Returns its id, or None if its last run has not ended."""
        for schedule, run in self._schedules():
            if schedule.name == name:
                if id := run():
                    self._log(f"ran the schedule {name!r}")
                return id
        raise LookupError(f"no schedule is named {name!r}")

    def limits(self, busiest: int = 5) -> list[LimitStatus]:
        """By name, each with so many of its busiest keys."""
        clients = (each.client for each in self._stores.reachable() if isinstance(each, ListStore))
        return [limit for client in clients for limit in Limits(client).all(busiest)]

    def batches(self, *, cursor: str | None = None, limit: int = 50) -> Page[BatchStatus]:
        """The unfinished ones, newest first, and then the last thousand that have finished."""
        start = after.looked if (after := _cursor(cursor)) else 0
        batches, listed = Batches(self.client), self.client.keys.finished_batches
        unfinished, limit = batches.count(), min(_checked(limit), PAGE)
        total = unfinished + self.client.call("ZCARD", listed)
        found = batches.unfinished(limit, start) if start < unfinished else []
        if (room := start + limit - max(start, unfinished)) > 0:
            found += batches.finished(room, max(start - unfinished, 0))
        looked = min(start + limit, total)
        return Page(found, looked, total, str(Cursor(looked, [])) if looked < total else None)

    def batch(self, id: str) -> BatchStatus:
        """Raises LookupError if there is none, or it has expired."""
        return Batch(self.client, id).status()

    def cancel_batch(self, id: str) -> bool:
        """False if it had finished."""
        if done := Batch(self.client, id).cancel():
            self._log(f"cancelled the batch {id!r}")
        return done

    def _schedules(self) -> list[Runnable]:
        brokers = (each.client for each in self._stores.reachable() if each.engine == "celery")
        return [*of_cron(self.client), *(each for broker in brokers for each in of_beat(broker))]

    def _sources(self, states: Sequence[State], where: Filter) -> list[Source]:
        stores = [each for each in self._stores.reachable() if where.engine in (None, each.engine)]
        pools = self.pools() if "waiting" in states else []

        def unlisted(store: Store) -> Collection[str]:
            """A bare RPUSH makes a queue without listing it."""
            named = Conditions(store.engine, pools, (), None).named
            may_be_any_key = store.engine == "celery"  # whose queues' keys have no prefix
            return named if where.queue is None or may_be_any_key else [where.queue]

        return [
            source
            for store in stores
            for state in states
            for source in store.sources(state, unlisted(store), where.queue)
        ]

    def _search(self, id: str) -> JobDetail | None:
        """One step in all, of which each state gets its share."""
        for state in listing.SEARCHED:
            sources, share = self._sources([state], ANY), 1 / len(listing.SEARCHED)
            for row in listing.step(sources, Filter(id=id), None, 1, share).items:
                return self._at(row.ref)
        return None

    def _at(self, text: str) -> JobDetail | None:
        ref: JobRef = parse(text, JobRef)
        source = self._stores.named(ref.place.store).source(ref.place)
        entry = listing.locate(source, ref)
        return entry and source.detail(entry)

    def _with_reasons(self, rows: list[JobRow]) -> list[JobRow]:
        if not any(row.state == "waiting" for row in rows):
            return rows
        pools, paused = self.pools(), self._paused()
        conditions = {
            store.engine: Conditions(store.engine, pools, paused, store.own_pause())
            for store in self._stores.reachable()
        }
        return [
            replace(row, why=conditions[row.engine].of_job(row)) if row.state == "waiting" else row
            for row in rows
        ]

    def _paused(self) -> dict[str, int]:
        return self.client.borrow(pauses.read_pauses)

    def _set_pause(self, queue: str | None, paused: bool) -> None:
        name = pauses.EVERYWHERE if queue is None else checked_queue(queue)
        self.client.borrow(pauses.set_pause, name, paused)
        what = "all queues" if queue is None else f"the queue {queue!r}"
        self._log(f"{'paused' if paused else 'resumed'} {what}")
        for store in self._stores.reachable()[1:]:
            pauses.copy_pauses(self.client, store.client)

    def _changed(self, verb: str, tally: Tally, refs: Sequence[JobRef | GroupRef]) -> Changed:
        changed = Changed(tally.pop(DONE, 0), tally.pop(GONE, 0), dict(+tally))
        names = ", ".join(ref.in_words for ref in refs[:5]) + ", ..." * bool(refs[5:])
        self._log(f"{verb} {changed.done:,} job(s){f' of {names}' if names else ''}")
        return changed

    def _log(self, change: str) -> None:
        logger = logging.getLogger("jobpool.fleet")
        logger.disabled = False  # as `dictConfig` leaves a logger that was made before it
        logger.log(self._level, "%s%s", change, f", for {self._actor!r}" if self._actor else "")


def _checked(limit: int) -> int:
    if limit < 1:
        raise ValueError(f"limit must be at least 1, not {limit!r}")
    return limit


def _cursor(text: str | None) -> Cursor | None:
    return parse(text, Cursor) if text else None


def _parse_all(refs: Iterable[str], kinds: object) -> list[Any]:
    if isinstance(refs, str):
        raise TypeError("pass a list of refs, as in [job.ref]")
    return [parse(text, kinds) for text in dict.fromkeys(refs)]

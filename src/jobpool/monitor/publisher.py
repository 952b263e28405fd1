"""The housekeeper's task of publishing the pool and its jobs' figures in Redis."""

import contextlib
import secrets
import threading
import time
from collections.abc import Mapping

from jobpool.config import DEFAULT_NAMESPACE
from jobpool.monitor.parameters import ParameterNames
from jobpool.monitor.report import Reporter
from jobpool.pool.control import StatsSummary
from jobpool.pool.engine import Context, PeriodicTask
from jobpool.pool.generation import Generation
from jobpool.pool.housekeeper.figures import Collector
from jobpool.pool.log import log
from jobpool.queue import publishing
from jobpool.queue.client import Client
from jobpool.queue.errors import RedisUnavailable, RedisUnusable
from jobpool.queue.history import Deploy
from jobpool.queue.pools import PoolInfo
from jobpool.queue.publishing import News
from jobpool.store import Stats

SHORTEST_LEASE = 5.0
SHORTEST_GAP = 1.0
REFUSED_REST = 60.0


class Publisher:
    """Publishes when something has changed, and else three times a lease.

    It follows each look at the stores, in a thread of its own so that a silent Redis holds up no
    stats.
    """

    def __init__(
        self,
        generation: Generation,
        context: Context,
        figures: Collector,
        reporter: Reporter,
        client: Client | None,
    ) -> None:
        """Without a `client` it uses the first Redis that an engine turns out to have."""
        self._generation, self._context, self.client = generation, context, client
        self._figures, self._reporter = figures, reporter
        self._parameters = ParameterNames(generation.application.engines.values())
        self._is_swap = not (context.state.first_start or context.state.current)
        self._looked, self._sending = threading.Event(), threading.Lock()
        self._published: object = None
        self._published_at = 0.0
        self._news: News | None = None  # until Redis has answered, since it may have been added
        self._has_served = self._is_marked = self._was_refused = False

    def task(self) -> PeriodicTask:
        return PeriodicTask("publishing the pool", self._round, self._withdraw)

    def on_stats(self, stats: Mapping[str, Stats], summary: StatsSummary) -> None:
        self._reporter.note(stats, summary)
        self._looked.set()

    def _round(self) -> None:
        self._context.wait_for(lambda state: state.current or self._has_served)
        self._has_served = True
        lease = max(self._context.state.config.settings.recover_after, SHORTEST_LEASE)
        self._looked.wait(lease / 2)
        self._looked.clear()
        if not self.client:
            if not (urls := [url for each in self._reporter.stores.values() for url in each]):
                self._figures.take_news()  # which removes earlier releases' files
                return
            self.client = Client(urls[0], DEFAULT_NAMESPACE)
        signs, now = self._reporter.signs(), time.monotonic()
        if signs != self._published or now - self._published_at > lease / 3 - SHORTEST_GAP:
            if self._publish(self.client, self._reporter.report(), lease):
                self._published, self._published_at = signs, now
            state = self._context.state
            self._context.wait_for(lambda latest: latest.serving != state.serving, SHORTEST_GAP)

    def _publish(self, client: Client, pool: PoolInfo, lease: float) -> bool:
        """Returns whether all figures have been sent."""
        is_repeat = self._news is not None
        try:
            self._parameters.keep_up(client)
            with self._sending:
                self._news = self._news or self._new_news(pool)
                publishing.publish(client, pool, self._news, lease)
                self._news, self._is_marked, self._was_refused = None, True, False
        except RedisUnusable as error:  # such as an ACL that has only another engine's keys
            if not self._was_refused:
                log.warning("`jobpool pools` will not show this pool: %s", error)
            self._was_refused = True
            time.sleep(REFUSED_REST)
            return False
        except RedisUnavailable:
            time.sleep(SHORTEST_GAP)
            raise
        return not is_repeat

    def _new_news(self, pool: PoolInfo) -> News:
        deploy = Deploy(
            kind="swap" if self._is_swap else "start",
            release=pool.release,
            appname=pool.appname,
            host=pool.host,
            pool=pool.pool,
        )
        figures = self._figures.take_news()
        return News(secrets.randbits(52), figures, None if self._is_marked else deploy)

    def _withdraw(self) -> None:
        board = self._generation.board
        if not (self._has_served or board.run_dir.all_figures(board.generation)):
            return  # a release that never took over must change nothing
        figures = self._figures.take_news(last=True)
        self._sending.acquire()  # for good, or a report that is under way would bring it back
        if self.client and not self._was_refused:
            with contextlib.suppress(RedisUnavailable):
                if self._news:
                    publishing.publish(self.client, self._reporter.last, self._news, SHORTEST_LEASE)
                publishing.withdraw(self.client, self._reporter.id, News(0, figures))

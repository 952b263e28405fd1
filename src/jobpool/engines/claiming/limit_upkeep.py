"""The housekeeper's part in limits: publishing them, and noticing that they have changed."""

import math
import time

import msgspec

from jobpool.config import QueueList
from jobpool.pool.engine import Context, PeriodicTask
from jobpool.queue import scripts
from jobpool.queue.admin import Admin
from jobpool.queue.keys import queue_of
from jobpool.queue.limit import Rules, escape
from jobpool.queue.limits import Backlog, Definition

PERIOD, PUBLISH_EVERY, FORGET_AFTER = 2.0, 60.0, 86400.0


class LimitUpkeep:
    """A lane stays blocked for as long as the rule said under which a worker last looked at it.

    So if this pool has no such rule, as after a deploy, its workers are made to look again.
    """

    def __init__(self, admin: Admin, rules: Rules, context: Context, engine: str) -> None:
        self._admin, self._rules, self._context, self._engine = admin, rules, context, engine
        self._client, self._limits = admin.client, admin.limits
        self._published_at = -math.inf
        self._last_look = 0.0  # on Redis's clock
        self._to_wake: dict[bytes, Backlog] = {}  # kept through an outage

    def task(self) -> PeriodicTask:
        return PeriodicTask("keeping limits up to date", self._run)

    def _run(self) -> None:
        self._context.wait_for(lambda state: state.serving)
        if self._admin.has_parked_jobs.is_set() and (backlogs := self._limits.backlogs()):
            self._find_outdated(backlogs)
            if self._lacks_a_definition(backlogs):
                self._published_at = -math.inf
        for backlog in list(self._to_wake.values()):
            for allowances in self._limits.allowances(backlog):
                self._client.run(scripts.WAKE_LANES, backlog.queue, *allowances)
            del self._to_wake[backlog.name]
        if time.monotonic() > self._published_at + PUBLISH_EVERY:
            self._publish()
            self._published_at = time.monotonic()
        time.sleep(PERIOD)
        self._admin.has_parked_jobs.wait(PUBLISH_EVERY - PERIOD)

    def _find_outdated(self, backlogs: list[Backlog]) -> None:
        client, before = self._client, self._last_look
        self._last_look = client.now()
        clock_went_back = self._last_look < before
        own = {rule.line.encode() for rule in self._rules.by_job.values()}
        lists = list(map(QueueList.parse, self._context.state.groups(self._engine)))
        for backlog in backlogs:
            if any(each.serves(queue_of(backlog.queue)) for each in lists):
                key = client.keys.blocked_by.encode() + backlog.name
                outdated = set(client.call("SMEMBERS", key)) - own
                if outdated or clock_went_back:
                    self._to_wake[backlog.name] = backlog
                if outdated:
                    client.call("SREM", key, *outdated)

    def _lacks_a_definition(self, backlogs: list[Backlog]) -> bool:
        """Whether jobs wait for a limit of this pool's that Redis has lost, as in a restart."""
        own = {escape(each.limit) for each in backlogs if each.limit in self._rules.by_limit}
        return bool(own) and None in self._client.call("HMGET", self._client.keys.limits, *own)

    def _publish(self) -> None:
        """Write this pool's limits, and delete those that its jobs have given up or nobody has."""
        client, by_limit = self._client, self._rules.by_limit
        published = self._limits.definitions()
        if not (published or by_limit):
            return
        now = client.now()
        for rules in by_limit.values():
            limit, names = rules[0].limit, [rule.job for rule in rules]
            name, running = escape(limit.name).encode(), limit.running or 0
            own = Definition(limit.rate, limit.count, limit.period, running, limit.per, names, now)
            client.attempt("HSET", client.keys.limits, name, msgspec.json.encode(own))
            published.pop(name, None)
        for name, other in published.items():
            if other.seen < now - FORGET_AFTER or self._rules.known.issuperset(other.jobs):
                client.call("HDEL", client.keys.limits, name)

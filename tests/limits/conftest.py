import itertools
import json

import pytest

import jobpool
from jobpool.engines.claiming.fetcher import Fetcher
from jobpool.queue import delayed
from jobpool.queue.format import RESQUE
from jobpool.testing.clock import SkippingClient
from jobpool.testing.worker import _NoPool

LASTING = {"parameters", "tickets", "beats", "taken", "bell", "alarm", "next_due", "removed"}


class Claimer(Fetcher):
    """A worker's fetcher that the test drives, claim by claim."""

    def __init__(self, app, queues, number):
        super().__init__(_NoPool(), app.client(), RESQUE)
        self.name, self.rules, self.queues = f"host:{number}:test", app.rules, lambda: queues
        self.held = []

    def take(self, want=1):
        """Returns the arguments of the jobs that it has claimed."""
        self.held += (claims := self.claim(want))
        return [tuple(json.loads(claim.raw)["args"]) for claim in claims]

    def finish(self):
        while self.held:
            self.note(self.held.pop(), None)

    def next(self, want=1):
        """Finish and claim, in one round trip."""
        self.finish()
        return self.take(want)

    def all(self):
        return [job for jobs in iter(self.next, []) for job in jobs]


class Rig:
    """A namespace whose time can be skipped, with no pool on it."""

    def __init__(self, server):
        self.client, self.redis = SkippingClient(server.url), server.client
        self._numbers = itertools.count(1)
        self.app = self.new_app()

    def new_app(self):
        app = jobpool.App()
        app._client = self.client
        return app

    def job(self, limit, name="deliver", app=None, **options):
        return (app or self.app).job(name=name, limit=limit, **options)(lambda tenant, n=0: None)

    def worker(self, *queues, app=None):
        return Claimer(app or self.app, [*queues] or ["default"], next(self._numbers))

    def push(self, *calls, name="deliver"):
        """As any other language would."""
        jobs = (json.dumps({"args": args, "class": name}) for args in calls)
        self.redis.rpush(f"{self.client.keys.queue}default", *jobs)

    def skip(self, seconds):
        """Let time pass, and do what the housekeeper does then."""
        self.client.skip(round(seconds * 1e6))
        while delayed.promote(self.client)[0] == 0:
            pass

    def leftovers(self):
        keys = self.redis.keys(f"{self.client.keys.prefix}jobpool:*")
        return {key.decode().split(":")[2] for key in keys} - LASTING

    def commands(self):
        stats = self.redis.info("commandstats")
        return sum(each["calls"] for name, each in stats.items() if name != "cmdstat_info")


@pytest.fixture
def rig(server):
    return Rig(server)

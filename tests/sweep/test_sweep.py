"""Whichever request fails, in whichever way, a job runs no extra time and ends in one place."""

import contextlib
import functools
import itertools
import operator
import os
import signal
import subprocess
import sys
import time

import pytest
from engines.conftest import PINNED

from support import until
from sweep.faults import LATE, WAYS, Fault, FaultyProxy
from sweep.lives import CELERY_APP, JOBS, LIMITED_JOB, Celery, Expected, Native, Rq, RqSimple

QUICK = {(Native, "result_and_id"), (Native, "retried_and_failed"), (Rq, "plain")}
LIVES = [
    pytest.param(
        engine,
        life,
        id=f"{engine.__name__}-{life}",
        marks=() if (engine, life) in QUICK else pytest.mark.full,
    )
    for engine in (Native, Rq, RqSimple, Celery)
    for life in dir(engine)
    if callable(getattr(engine, life)) and life[0] != "_" and life != "places"
]


class Sweep:
    def __init__(self, engine, life, proxy):
        self.engine, self.life, self.proxy = engine, getattr(engine, life), proxy
        self.jobs, self.story = {}, {}
        self._numbers = itertools.count()

    def find_requests(self):
        """Those that every life has, and how often. What the pool does by the clock drops out."""
        self.live()  # for connections to open
        return functools.reduce(operator.and_, [self.live() for _ in range(3)])

    def try_(self, fault):
        story, self.proxy.fault = str(fault), fault
        deadline = time.monotonic() + 30
        while self.proxy.fault:
            assert time.monotonic() < deadline, f"no request came for {fault}"
            self.live(story)
        self.proxy.await_end_of_outage()
        if fault.way == LATE:
            self.live(story, while_it_runs=self.proxy.deliver_late_request)

    def live(self, story="no fault", while_it_runs=None):
        """Returns the requests that one life took."""
        self.proxy.seen.clear()
        linger = self.engine.site.path / "linger"
        if while_it_runs:
            linger.touch()
        with self.proxy.sparing() if self.engine.spares_enqueues else contextlib.nullcontext():
            jobs = self.life(f"job{next(self._numbers)}")
        if while_it_runs:
            until(lambda: any(self._found(name)[0] for name in jobs))
            while_it_runs()
            linger.unlink()
        self.jobs |= jobs
        self.story |= dict.fromkeys(jobs, story)
        self.await_proper_ends(jobs)
        time.sleep(0.02)  # for what a worker sends on its way back to idle
        return self.proxy.seen.copy()

    def await_proper_ends(self, names):
        try:
            until(lambda: not self.wrong(names))
        except AssertionError:
            raise AssertionError(self.wrong(names)) from None

    def wrong(self, names):
        found = {name: self._found(name) for name in names}
        return [
            f"{name} after {self.story[name]}: {state}, not {self.jobs[name][:2]}"
            for name, state in found.items()
            if state != self.jobs[name][:2] and (self.jobs[name].certain or state != (0, []))
        ]

    def _found(self, name):
        places, runs = self.engine.places(name), self.engine.site.path / f"runs-{name}"
        return runs.stat().st_size if runs.exists() else 0, places


@pytest.fixture
def proxy(server):
    with FaultyProxy(server) as proxy:
        yield proxy


@pytest.mark.timeout(600)
@pytest.mark.parametrize(("engine", "life"), LIVES)
def test_each_request_fails_in_each_way(new_site, proxy, engine, life):
    site = new_site(proxy)
    more = CELERY_APP if engine is Celery else LIMITED_JOB if life.startswith("limited") else ""
    site.app(JOBS + more)
    site.config(f"default: 1\nsettings: {{{engine.settings}}}")
    pool = site.start()
    sweep = Sweep(engine(site), life, proxy)

    requests = sweep.find_requests()
    assert sum(requests.values()) >= 4
    for way, ((side, request), count) in itertools.product(WAYS, requests.items()):
        for skip in range(count):
            if (fault := Fault(way, request, skip)).side == side:
                sweep.try_(fault)

    sweep.await_proper_ends(sweep.jobs)
    pool.signal(signal.SIGQUIT)
    assert pool.wait() == 0
    assert sweep.wrong(sweep.jobs) == []  # nothing has come back since
    print(f"{len(sweep.jobs)} jobs through {len(set(sweep.story.values())) - 1} faults")


@pytest.mark.full
@pytest.mark.timeout(3600)
@pytest.mark.parametrize("version", PINNED)
def test_the_same_with_an_older_rq(tmp_path, version):
    """In a run of its own, so that the producer has that RQ too."""
    install = ["pip", "install", "--quiet", "--no-deps", "--target", tmp_path, *PINNED[version]]
    subprocess.run([sys.executable, "-m", *install], check=True)
    lives = [f"{__file__}::test_each_request_fails_in_each_way", "-m", "", "-k", "Rq"]
    env = os.environ | {"PYTHONPATH": str(tmp_path)}
    assert subprocess.run([sys.executable, "-m", "pytest", *lives], env=env).returncode == 0


def test_a_job_in_two_places_or_in_none_is_seen(site):
    sweep = Sweep(Rq(site), "plain", proxy=None)
    sweep.jobs, sweep.story = {"a": Expected(0, ["finished"])}, {"a": "a test"}
    site.redis.hset("rq:job:a", "status", "finished")
    assert sweep.wrong("a")
    site.redis.zadd("rq:finished:default", {"a": 1})
    assert not sweep.wrong("a")
    site.redis.rpush("rq:queue:default", "a")
    assert sweep.wrong("a")

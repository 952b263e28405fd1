"""`engine: module:function`, and several engines in one pool."""

import re
import signal
from pathlib import Path

import pytest

from support import holds_for, until

MANUAL = Path(__file__).parents[2] / "docs/engines.md"

LOOPS = """
    import asyncio

    async def overlapping(worker):
        stopped, loop = asyncio.Event(), asyncio.get_running_loop()
        worker.on_stop(lambda: loop.call_soon_threadsafe(stopped.set))
        worker.ready()
        record("queues", worker.queues)
        await stopped.wait()
        record("stopped")

    def once(worker):
        worker.ready()
        record("once")

    def forgetful(worker):
        pass
"""


@pytest.fixture
def spool(site):
    """The manual's loop, which runs the files in a folder. A file's text is a gate to hold at."""
    site.write("spool.py", re.search(r"```python\n(# spool.py.*?)```", MANUAL.read_text(), re.S)[1])
    site.write("printer.py", "import jobs\ndef send(path): jobs.hold(path.read_text())")
    site.config("inbox: 1\nsettings: {engine: 'spool:run', app: spool, shutdown_timeout: 0.1}")

    def drop(gate):
        site.write("inbox/.new", gate).rename(site.path / f"inbox/{gate}.job")

    return drop


def test_the_manuals_loop_takes_every_order(site, spool):
    pool = site.start()
    workers = pool.await_workers(1, "Waiting for inbox")
    spool("a")
    pool.await_workers(1, "Processing inbox")
    site.await_event("start", "a")
    pool.signal(signal.SIGUSR1)
    until((site.path / "inbox/a.failed").exists)

    pool.signal(signal.SIGUSR2)
    pool.await_workers(1, "Paused")
    spool("b")
    holds_for(0.2, lambda: site.values("start") == ["a"])
    pool.signal(signal.SIGCONT)
    assert site.await_event("start", "b")["pid"] in workers

    pool.signal(signal.SIGHUP)
    site.open("b")
    pool.await_workers(1, "Waiting", other_than=workers)
    spool("c")
    site.await_event("start", "c")
    pool.signal(signal.SIGTERM)
    assert pool.wait() == 0
    assert sorted(path.name for path in site.path.glob("inbox/*")) == ["a.failed", "c.job"]
    assert site.values("end") == ["b"]


def test_a_coroutine_hears_the_stop(site):
    site.app(LOOPS)
    site.config("'a,b*': 1\nsettings: {engine: 'jobs:overlapping'}")
    pool = site.start()
    assert site.await_event("queues")["value"] == ["a", "b*"]
    pool.signal(signal.SIGQUIT)
    assert (pool.wait(), len(site.events("stopped"))) == (0, 1)


def test_in_a_burst_returning_means_done(site):
    site.app(LOOPS)
    site.config("a: 2\nsettings: {engine: 'jobs:once'}")
    site.run("--burst")
    assert len(site.events("once")) == 2


@pytest.mark.matrix
@pytest.mark.parametrize(
    ("engine", "status", "cause"),
    [
        ("jobs:missing", 2, "has no attribute 'missing'"),
        ("nowhere:run", 2, "No module named 'nowhere'"),
        ("jobs:SITE", 2, "must be a function of one worker"),
        ("jobs:forgetful", 1, "returned without calling worker.ready()"),
        ("django-rq", 2, "django-rq"),
    ],
)
def test_an_engine_that_cannot_run_is_refused(site, engine, status, cause):
    site.app(LOOPS)
    site.config(f"a: 1\nsettings: {{engine: '{engine}'}}")
    assert cause in site.run("--daemon", status=status).stderr


def test_three_engines_share_a_pool_and_a_reload_moves_a_group(current_rq, site, spool):
    site.app()
    site.open("file")
    groups = "inbox: {engine: 'spool:run'}, old: {engine: rq}"
    counts = "default: 1\nold: 1\ninbox: 1"
    site.config(f"{counts}\nsettings: {{app: [jobs, tasks], groups: {{{groups}}}}}")
    pool = site.start()
    site.push("note", "native")
    current_rq.enqueue("note, 'rq'", "old")
    spool("file")
    site.await_event("end", "file")
    until(lambda: sorted(site.values("note")) == ["native", "rq"])

    groups += ", default: {engine: rq}"
    site.config(f"{counts}\nsettings: {{app: [jobs, tasks], groups: {{{groups}}}}}")
    site.run("reload")
    current_rq.await_status(current_rq.enqueue("note"), "finished")
    pool.await_workers(3, "Waiting")


def test_a_reload_to_an_engine_that_is_not_loaded_fails_and_changes_nothing(current_rq, site):
    settings = "settings: {groups: {default: {engine: rq}}}"
    site.config(f"default: 1\n{settings}")
    pool = site.start()
    workers = pool.workers()
    site.config(f"default: 1\nnew: 1\n{settings}")
    failed = site.run("reload", status=None)
    assert failed.returncode
    assert "engine native was not loaded" in failed.stderr
    until(lambda: pool.workers() == workers)

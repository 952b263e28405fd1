"""`swap --watch`, for a release that starts well and then fails its jobs."""

import subprocess

import pytest

from jobpool.cli.watch import newly_failing
from jobpool.store import Figures
from support import until

SOUND = "@app.job\ndef bill(n): record('billed', n)"
BROKEN = "@app.job\ndef bill(n): raise KeyError('vat')"
CRASHING = "@app.job\ndef bill(n): os._exit(1)"


@pytest.fixture
def watch(site):
    """Starts a swap, and returns its process once that is watching."""

    def start(duration="5m"):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        process = site.spawn("swap", "--watch", duration, **pipes).process
        assert "watching" in process.stderr.readline()
        return process

    return start


@pytest.mark.parametrize(
    ("before", "after", "is_failing"),
    [
        ((100, 9), (20, 11), True),
        ((100, 10), (20, 20), False),
        ((100, 0), (20, 10), False),
        (None, (20, 11), True),
    ],
)
def test_over_half_must_fail_where_under_a_tenth_did(before, after, is_failing):
    before = {"job": Figures(*before)} if before else {"other": Figures(9, 9)}
    assert list(newly_failing(before, {"job": Figures(*after)})) == ["job"] * is_failing


@pytest.mark.full
def test_a_watch_passes_what_failed_before_and_what_has_too_few_attempts(site, watch):
    site.app(SOUND)
    site.start()
    site.push("fail", "as ever")
    until(site.failures)
    site.run("pause")
    site.python("""
        jobs.fail.enqueue_many([("as ever",)] * 30)
        jobs.bill.enqueue_many((n,) for n in range(19))
    """)
    site.app(BROKEN)
    process = watch("5s")
    site.run("resume")
    assert process.communicate()[0].endswith("49 of 49 attempts failed\n")
    assert process.returncode == 0


@pytest.mark.full
@pytest.mark.parametrize("settings", ["{}", "{fork_per_job: true}"])
def test_crashes_are_failures(site, watch, settings):
    site.app(SOUND)
    site.config(f"default: 4\nsettings: {settings}")
    site.start()
    site.app(CRASHING)
    process = watch()
    site.python("jobs.bill.enqueue_many((n,) for n in range(30))")
    assert "jobs.bill: " in process.communicate(timeout=90)[1]
    assert process.returncode == 1


@pytest.mark.full
def test_a_later_swap_ends_a_watch_and_a_stop_fails_it(site, watch):
    site.start()
    first, second = watch(), watch()
    assert "another swap has taken over" in first.communicate(timeout=30)[0]
    site.run("stop")
    assert "the pool has ended" in second.communicate(timeout=30)[1]
    assert (first.returncode, second.returncode) == (0, 1)


@pytest.mark.full
def test_a_bad_duration_swaps_nothing(site):
    pool = site.start()
    assert "--watch" in site.run("swap", "--watch", "soon", status=2).stderr
    assert site.pid() == pool.pid

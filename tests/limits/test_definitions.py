import functools
import re

import pytest

import jobpool
from jobpool import Limit


@pytest.mark.parametrize(
    ("rate", "count", "seconds"),
    [
        ("10/s", 10, 1),
        (" 100 / 15 min ", 100, 900),
        ("1/2.5s", 1, 2.5),
        ("5000/Day", 5000, 86400),
        ("1/250ms", 1, 0.25),
    ],
)
def test_a_rate_is_a_count_in_a_period(rate, count, seconds):
    limit = Limit("partner", rate=rate)
    assert (limit.count, limit.period) == (count, seconds * 1e6)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        *(({"rate": bad}, "rate must be a whole") for bad in (10, "10", "0.5/s", "-1/s", "1/wk")),
        *(({"rate": bad}, "rate must be 1 to") for bad in ("0/s", "1/0s", "2000000/s", "1/400d")),
        *(({"running": bad}, "running must be") for bad in (0, -1, 1.5, "2", True)),
        *(({"per": bad}, "per must be") for bad in ("", "user.id", ["a", "b"], len)),
        *(({"name": bad}, "name must be") for bad in ("", None, "a\nb", "x" * 201)),
    ],
)
def test_a_bad_limit_is_refused(options, words):
    with pytest.raises((TypeError, ValueError), match=words):
        Limit(**{"name": "partner"} | options)


def test_a_limit_that_does_not_fit_its_job_is_refused():
    app = jobpool.App()
    app.job(name="first", limit=Limit("partner", rate="60/m"))(lambda tenant: None)
    app.job(name="same", limit=Limit("partner", rate="60/60s"))(lambda: None)
    for limit, words in {
        "10/s": "limit must be as in jobpool.Limit(",
        Limit("other", per="tenat"): "no argument 'tenat', which limit other names as per=",
        Limit("partner", rate="1/s"): "jobs that share a limit's name share the limit",
    }.items():
        with pytest.raises((TypeError, ValueError), match=re.escape(words)):
            app.job(name="second", limit=limit)(lambda tenant: None)
    assert list(app.jobs) == list(app.rules.by_job) == ["first", "same"]


def test_a_call_without_a_clear_key_is_refused(rig):
    def with_session(function):
        return functools.wraps(function)(lambda *args, **kwargs: function(None, *args, **kwargs))

    @rig.app.job(limit=Limit("partner", per="tenant"))
    @with_session
    def deliver(session, tenant, event):
        pass

    with pytest.raises(TypeError, match="pass tenant by keyword"):
        deliver.enqueue("acme", 7)
    with pytest.raises(jobpool.BadPayload, match="must be one value"):
        deliver.enqueue(tenant=["acme"], event=7)
    assert rig.leftovers() == set()

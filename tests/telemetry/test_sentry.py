import json
import signal

import pytest

from support import until
from support.shop import OTHER_RQS, shops

full = pytest.mark.full
LOGGED_ERRORS_ARE_EVENTS = """
    from sentry_sdk.integrations.logging import LoggingIntegration
    import logging
    logging.basicConfig()
    sentry_sdk.init(os.environ["SENTRY_DSN"], integrations=[LoggingIntegration(event_level=40)])
"""
SCOPED = """
    @app.job
    def tag_and_report():
        sentry_sdk.set_tag("tenant", "ada")
        sentry_sdk.add_breadcrumb(message="of the first job")
        sentry_sdk.capture_message("captured")
"""


def events(collector):
    envelopes = [body.splitlines() for body in collector.bodies]
    return [json.loads(item[2]) for item in envelopes if json.loads(item[1])["type"] == "event"]


def functions(event):
    return [frame["function"] for frame in event["exception"]["values"][-1]["stacktrace"]["frames"]]


def stop(pool, site):
    pool.signal(signal.SIGQUIT)
    assert pool.wait() == 0
    until(lambda: not site.processes())
    assert "telemetry failed" not in site.log()


@pytest.mark.matrix
@shops(
    "fork_per_job",
    "rq",
    slow=["native", "max_jobs", "unpreloaded", "rq-simple", "custom", *OTHER_RQS],
)
def test_one_event_a_failure_and_none_is_lost(shop, site, collector, recipe):
    shop.app(recipe("Sentry"), LOGGED_ERRORS_ARE_EVENTS, SCOPED)
    first, second = shop.enqueue("tag_and_report"), shop.enqueue("fail", "no stock")
    pool = site.start()
    shop.settle()
    stop(pool, site)

    message, failure = sorted(events(collector), key=lambda event: "exception" in event)
    assert message["tags"].items() >= {"tenant": "ada", "job_id": first}.items()
    assert failure["tags"] == {"job": "jobs.fail", "job_id": second, "queue": "default"}
    assert failure["exception"]["values"][0]["value"] == "no stock"
    assert functions(failure)[-1] == "fail"
    assert "of the first job" not in json.dumps(failure["breadcrumbs"])


@pytest.mark.full
@shops("native", slow=["fork_per_job", "unpreloaded", "rq", "rq-simple", "custom", *OTHER_RQS])
def test_a_crash_is_one_event_with_its_stack(shop, site, collector, recipe):
    shop.app(recipe("Sentry"), LOGGED_ERRORS_ARE_EVENTS)
    id = shop.enqueue("crash")
    pool = site.start()
    until(lambda: events(collector))
    stop(pool, site)
    [event] = events(collector)
    assert event["tags"]["job"] == "jobs.crash"
    assert event["tags"].get("job_id") == (None if shop.engine == "custom" else id)
    assert functions(event)[-2:] == ["crash", "string_at"]


@shops(slow=["native", "fork_per_job", "rq", "rq-simple", "custom"])
def test_a_hard_timeout_is_one_event_with_its_stack(shop, site, collector, recipe):
    shop.app(recipe("Sentry"))
    shop.configure("timeout: 1")
    shop.enqueue("hang")
    pool = site.start()
    until(lambda: events(collector))
    stop(pool, site)
    [event] = events(collector)
    assert event["tags"]["job"] == "jobs.hang"
    assert event["exception"]["values"][-1]["type"].startswith("JobTimeout")
    assert functions(event)[-1] == "hang"


def test_jobs_that_overlap_or_are_retried_have_an_event_each(shop, site, collector, recipe):
    jobs = """
        import asyncio
        sentry_sdk.capture_message("at import")

        @app.job(retries=1, backoff=[0])
        async def order(tenant):
            sentry_sdk.set_tag("tenant", tenant)
            await asyncio.sleep(0.05)
            raise KeyError(tenant)
    """
    shop.app(recipe("Sentry"), jobs)
    shop.configure("concurrency: 5")
    ids = {shop.enqueue("order", tenant): tenant for tenant in "abc"}
    pool = site.start()
    until(lambda: len(site.failures()) == 3)
    stop(pool, site)
    failures = [event["tags"] for event in events(collector) if "exception" in event]
    assert {tags["job_id"]: tags["tenant"] for tags in failures} == ids
    assert len(events(collector)) == 4


@shops(slow=["native", "rq"])
def test_version_2_of_the_sdk_has_one_event_a_failure_too(shop, site, collector, recipe, installed):
    shop.app(recipe("Sentry"))
    ids = [shop.enqueue("fail", "no stock"), shop.enqueue("crash")]
    pool = site.start(env=installed("sentry-sdk==2.*", "--no-deps"))
    shop.settle()
    stop(pool, site)
    assert sorted(event["tags"]["job_id"] for event in events(collector)) == ids
    assert {event["sdk"]["version"][:2] for event in events(collector)} == {"2."}


@full
def test_a_silent_collector_holds_up_neither_jobs_nor_a_stop(shop, site, silent_collector, recipe):
    shop.app(recipe("Sentry").replace("init(", "init(shutdown_timeout=600, "))
    shop.configure("fork_per_job: true")
    for _ in range(15):  # at a full wait for each, they would outlast this test's patience
        shop.enqueue("fail", "no stock")
    pool = site.start()
    shop.settle()
    stop(pool, site)
    assert "did not answer" in site.log()

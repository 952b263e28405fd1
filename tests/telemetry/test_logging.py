import json
import re
import signal

import pytest
import rq

from support import until
from support.shop import OTHER_RQS, shops

FLAKY = """
    @app.job(retries=1, backoff=[0])
    def flaky():
        raise KeyError("sku")
"""
RECORDING = """
    import logging, traceback

    class Recording(logging.Handler):
        def emit(self, entry):
            frames = traceback.extract_tb(entry.exc_info[2])
            record("logged", [entry.job, entry.job_id, entry.exc_info[0].__name__, frames[-1].name])
"""
ROOT_HANDLER = "logging.root.addHandler(Recording(logging.ERROR))"
DJANGO = """
    import django, django.conf, rq.worker  # whose logger Django then disables
    handlers = {"errors": {"()": Recording, "level": "ERROR"}}
    django.conf.settings.configure(
        LOGGING={"version": 1, "handlers": handlers, "root": {"handlers": ["errors"]}}
    )
    django.setup()
"""


def lines(site):
    return [json.loads(line) for line in site.log().split("\n")[:-1]]


@pytest.mark.matrix
@shops("native", "rq", "custom", slow=OTHER_RQS)
def test_without_a_set_up_a_jobs_lines_join_the_pools_log(shop, site, recipe):
    shop.app(recipe("Logging"))
    id = shop.enqueue("ship", 7)
    site.start("--log-format", "json")
    shop.settle()
    [line] = [line for line in lines(site) if line["message"] == "shipping order 7"]
    assert (line["level"], line["job"], line["job_id"]) == ("info", "jobs.ship", id)


def test_without_a_set_up_a_retried_attempt_has_its_traceback_in_the_pools_log(shop, site):
    shop.app(FLAKY)
    shop.enqueue("flaky")
    site.start("--log-format", "json")
    until(site.failures)
    retried, _ = [line for line in lines(site) if line["level"] == "error"]
    assert 'raise KeyError("sku")' in retried["message"]


@pytest.mark.matrix
@pytest.mark.parametrize(
    ("shop", "set_up"),
    [
        ("native", DJANGO),
        ("fork_per_job", ROOT_HANDLER),
        ("rq", ROOT_HANDLER),
        ("rq", DJANGO),
        *(pytest.param(engine, ROOT_HANDLER, marks=pytest.mark.full) for engine in OTHER_RQS),
    ],
    indirect=["shop"],
    ids=["django", "fork_per_job", "rq", "rq-django", *OTHER_RQS],
)
def test_each_failed_attempt_reaches_the_apps_handlers(shop, site, set_up):
    shop.app(FLAKY, RECORDING, set_up)
    id = shop.enqueue("flaky", retry=rq.Retry(1))
    site.start()
    site.await_event("logged", count=2)
    shop.settle()
    assert site.values("logged") == [["jobs.flaky", id, "KeyError", "flaky"]] * 2


@shops("native", "rq")
def test_no_line_is_doubled(shop, site, recipe):
    shop.app(recipe("Logging"), "logging.basicConfig(level=logging.INFO)")
    shop.enqueue("ship", 7), shop.enqueue("fail", "no stock")
    site.start()
    shop.settle()
    expected = ("shipping order 7", "raised ValueError", "Traceback")
    assert [site.log().count(text) for text in expected] == [1, 1, 1]


def test_a_logger_with_a_handler_of_its_own_keeps_its_level(shop, site):
    alerts = """
        import logging
        logging.getLogger("alerts").addHandler(logging.FileHandler("alerts.log"))

        @app.job
        def alert():
            logging.getLogger("alerts.stock").info("routine")
            logging.getLogger("alerts.stock").warning("urgent")
    """
    shop.app(alerts)
    shop.enqueue("alert")
    site.run("--burst")
    assert (site.path / "alerts.log").read_text() == "urgent\n"


def test_a_job_may_still_set_up_logging(shop, site, recipe):
    late = """
        @app.job
        def set_up():
            logging.basicConfig(filename="app.log", level=logging.INFO)
    """
    shop.app(recipe("Logging"), late)
    shop.enqueue("ship", 1), shop.enqueue("set_up"), shop.enqueue("ship", 2)
    site.start()
    shop.settle()
    assert "jobs.ship[job-1] shipping order 1" in site.log()
    assert "order 2" not in site.log()
    assert (site.path / "app.log").read_text() == "INFO:root:shipping order 2\n"


def test_supervision_does_not_wait_for_a_stuck_handler(shop, site):
    stuck = """
        class Stuck(Recording, logging.StreamHandler):
            def emit(self, entry):
                super().emit(entry)
                time.sleep(600)

        logging.root.addHandler(Stuck(open(os.devnull, "w")))
    """
    shop.app(RECORDING, stuck)
    shop.enqueue("crash"), shop.enqueue("crash")
    pool = site.start()
    until(lambda: len(site.failures()) == 2)
    pool.signal(signal.SIGTERM)
    assert pool.wait() == 0
    until(lambda: not site.processes())
    first = site.failures()[0]["payload"]["jobpool"]["run"]
    assert site.values("logged") == [["jobs.crash", first, "WorkerDied", "string_at"]]
    assert site.log().count("error: jobs.crash lost its worker") == 2


@shops("native", slow=["rq", "custom"])
def test_a_librarys_info_lines_stay_out_unless_they_are_asked_for(shop, site, collector):
    jobs = """
        import httpx, logging, shop_utils

        @app.job
        def call(token, level=0):
            logging.getLogger("httpx").setLevel(level)
            httpx.post(f"{os.environ['OTEL_EXPORTER_OTLP_ENDPOINT']}/hook/{token}")
            shop_utils.say(f"called with level {level}")
    """
    site.write("shop_utils.py", "import logging\ndef say(text): logging.getLogger('x').info(text)")
    shop.app(jobs)
    shop.enqueue("call", "secret"), shop.enqueue("call", "wanted", 20)
    site.start()
    site.await_log("called with level 20")
    assert "called with level 0" in site.log()
    assert re.findall(r"/hook/(\w+)", site.log()) == ["wanted"]


@shops(slow=["native", "rq"])
def test_an_app_that_is_installed_has_its_info_lines_logged(shop, site, recipe):
    shop.app(recipe("Logging"))
    (site.path / "site-packages").mkdir()
    (site.path / "jobs.py").rename(site.path / "site-packages/jobs.py")
    shop.enqueue("ship", 7)
    site.start(env={"PYTHONPATH": str(site.path / "site-packages")})
    site.await_log("shipping order 7")


LOGURU = """
    from loguru import logger
    logger.remove()
    add_sink = lambda *_: logger.add("loguru.txt", enqueue=True, format="{message}")

    @app.job
    def report():
        logger.info("before")
        hold("report")
        for number in range(2000):  # more than a pipe holds
            logger.info(number)
"""


@shops(slow=["native", "fork_per_job", "rq", "unpreloaded"])
@pytest.mark.parametrize("set_up", ["add_sink()", "app.after_fork(add_sink)"])
@pytest.mark.parametrize("end", [signal.SIGINT, signal.SIGKILL])
def test_loguru_with_a_queue_loses_no_line_after_the_manager(shop, site, installed, set_up, end):
    site.env |= installed("loguru")
    pool = shop.start(f"{LOGURU}\n    {set_up}")
    shop.enqueue("report")
    site.await_event("start")
    until(lambda: (site.path / "loguru.txt").read_text())
    pool.signal(end)
    pool.wait()
    site.open("report")
    until(lambda: not site.processes())
    lines = (site.path / "loguru.txt").read_text().split()
    assert list(dict.fromkeys(lines)) == ["before", *map(str, range(2000))]
    assert len(lines) == 2001 or "after_fork" in set_up  # which a job's own process runs again

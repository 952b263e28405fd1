import contextlib
import signal
import socket
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

from jobpool.monitor.http import MOST_CLIENTS
from support import until

FAILING_HOOK = """
    @app.after_fork
    def connect(worker):
        if worker.group == "mail" and not is_open("mended"):
            raise RuntimeError("no mail server")
"""


def samples(web):
    status, page = web.get("/metrics")
    assert status == 200
    return {
        (sample.name.removeprefix("jobpool_"), *sorted(sample.labels.values())): sample.value
        for family in text_string_to_metric_families(page)
        for sample in family.samples
    }


def await_health(web, status):
    until(lambda: web.get("/health")[0] == status)


@pytest.mark.full
def test_a_redis_outage_fails_health_but_not_liveness(site, web, status):
    site.start()
    await_health(web, 200)
    assert site.run("health").stdout == "ok\n"

    site.server.process.send_signal(signal.SIGSTOP)
    await_health(web, 503)
    assert "out of reach" in site.run("health", status=1).stdout
    site.server.stop()
    assert "Redis" in web.get("/health")[1]
    assert web.get("/health?live") == (200, "ok\n")
    site.run("health", "--live")
    seen = status()
    assert (seen["healthy"], len(seen["workers"]), seen["failed"]) == (False, 1, None)
    assert samples(web)["healthy",] == 0
    assert ("failed_jobs",) not in samples(web)

    site.server.start()
    await_health(web, 200)


def test_a_group_that_cannot_keep_its_workers_fails_health(site):
    site.config("default: 1\nmail: 1")
    site.app(FAILING_HOOK)
    site.start()
    reason = site.run("health", status=1).stdout
    assert reason.startswith("mail cannot keep its workers")
    assert reason.endswith(": RuntimeError: no mail server\n")
    site.open("mended")
    until(lambda: site.run("health", status=None).returncode == 0)


def test_a_pool_that_waits_for_redis_is_alive_but_not_ready(site, web, status):
    site.server.stop()
    site.spawn()
    site.await_log("waiting for their store")
    reason = site.run("health", status=1).stdout
    assert "not ready" in reason
    assert "Redis" in reason
    site.run("health", "--live")
    assert status()["phase"] == "starting"
    assert (web.get("/health?live")[0], web.get("/health")[0]) == (200, 503)
    site.server.start()
    await_health(web, 200)


def test_a_stopping_pool_is_alive_but_not_ready(site, web):
    pool = site.start()
    site.hold("gate")
    pool.signal(signal.SIGQUIT)
    await_health(web, 503)
    assert "stopping" in web.get("/health")[1]
    assert web.get("/health?live")[0] == 200


def test_health_imports_nothing_heavy(site):
    site.start()
    imports = site.run("-X", "importtime", "-m", "jobpool", "health", program=sys.executable).stderr
    modules = {line.rpartition("|")[2].strip() for line in imports.splitlines()}
    assert "jobpool.monitor.health" in modules
    assert not modules & {"redis", "rich", "prometheus_client", "jobs", "jobpool.monitor.memory"}


def test_metrics_count_jobs_across_workers_and_releases(site, web):
    odd = 'a"b\\c\nd'
    pool = site.start()
    site.python("jobs.note.enqueue(); jobs.fail.enqueue('no')")
    site.push("note", queue=odd)
    until(site.failures)
    (first,) = pool.workers()
    psutil.Process(first).kill()
    pool.await_workers(1, "Waiting", other_than={first})
    assert samples(web)["respawns_total", "default"] == 1
    site.hold("gate")
    site.run("swap")

    seen = samples(web)
    assert seen["jobs_total", "default", "succeeded"] == 1
    assert seen["jobs_total", "default", "failed"] == seen["failed_jobs",] == 1
    assert seen["job_run_seconds_count", "default"] == 2
    assert seen["job_wait_seconds_bucket", "+Inf", "default"] == 2
    assert seen["workers", "default", "draining"] == seen["workers", "default", "standby"] == 1
    assert seen["queue_length", 'a"b\\c\\nd', "native"] == 1
    assert seen["worker_memory_bytes", "default"] > 0
    assert web.get("/")[0] == 404


def listening(site):
    sockets = [each for process in site.processes() for each in process.net_connections()]
    return {tuple(each.laddr) for each in sockets if each.status == psutil.CONN_LISTEN}


def test_no_port_is_open_unless_http_is_set(site):
    site.start()
    assert listening(site) == set()


def test_a_bare_port_is_on_loopback_and_hanging_clients_keep_nobody_out(site, web):
    site.start()
    address = "127.0.0.1", web.port
    assert listening(site) == {address}
    with contextlib.ExitStack() as hanging:
        for _ in range(MOST_CLIENTS + 8):
            hanging.enter_context(socket.create_connection(address)).sendall(b"GET /hea")
        assert web.get("/health?live")[0] == 200
    assert "Traceback" not in site.log()


def test_a_flood_of_probes_shares_its_surveys(site, web):
    site.start()
    site.redis.config_resetstat()
    with ThreadPoolExecutor(20) as clients:
        assert len(list(clients.map(web.get, ["/health"] * 100))) == 100
    assert 0 < site.redis.info("commandstats")["cmdstat_smembers"]["calls"] < 50


def test_a_flood_of_scrapes_keeps_to_the_cap_and_probes_get_through(site, web):
    with site.redis.pipeline() as pipeline:
        for number in range(1000):
            pipeline.sadd("resque:queues", number).rpush(f"resque:queue:{number}", "{}")
        pipeline.execute()
    housekeeper = psutil.Process(site.start().housekeeper())
    await_health(web, 200)
    at_rest = housekeeper.num_threads()
    with contextlib.ExitStack() as scrapes:
        for number in range(5 * MOST_CLIENTS):
            scrape = scrapes.enter_context(socket.create_connection(("127.0.0.1", web.port)))
            scrape.sendall(b"GET /metrics HTTP/1.0\r\n\r\n")
            # A few more may have given up their place, and not quite have ended.
            assert housekeeper.num_threads() <= at_rest + MOST_CLIENTS + 4
            if number % 100 == 99:
                assert web.get("/health") == (200, "ok\n")
    until(lambda: web.get("/metrics")[0] == 200)
    assert samples(web)["queue_length", "999", "native"] == 1

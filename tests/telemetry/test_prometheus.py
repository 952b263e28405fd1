import os
import socket
import urllib.request

import pytest
from prometheus_client.parser import text_string_to_metric_families

from support import free_port, until
from support.shop import OTHER_RQS, shops

SLOW = ["unpreloaded", "rq", "custom", *OTHER_RQS]


@pytest.fixture
def metric(site):
    """The site's pools serve /metrics. This gives the sum of a metric's samples there."""
    site.env["JOBPOOL_HTTP"] = port = str(free_port())
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def total(name):
        with opener.open(f"http://127.0.0.1:{port}/metrics", timeout=20) as reply:
            families = text_string_to_metric_families(reply.read().decode())
        return sum(s.value for family in families for s in family.samples if s.name == name)

    return total


@pytest.mark.matrix
@shops("max_jobs", "fork_per_job", slow=SLOW)
def test_counts_are_summed_and_outlast_workers_and_swaps(shop, site, metric, recipe):
    shop.app(recipe("Prometheus"))
    shop.configure(workers=2)
    site.start("--run-dir", "run")

    def sell(count, total):
        for _ in range(count):
            shop.enqueue("sell", "book")
        # Without preloading, each of RQ's jobs costs an import.
        until(lambda: metric("sale_seconds_count") == total, timeout=100)
        assert metric("sales_total") == total

    sell(30, 30)
    site.run("swap", "--run-dir", "run")
    assert metric("sales_total") == 30
    sell(2, 32)
    assert 0 < len([*site.path.glob("run/counter_*.db")]) < 12
    site.run("stop", "--run-dir", "run")
    until(lambda: not [*site.path.glob("run/*")])


@pytest.mark.matrix
@pytest.mark.parametrize("own_folder", [False, True])
def test_a_killed_worker_keeps_its_counts_and_loses_its_gauges(
    shop, site, metric, recipe, own_folder
):
    more = """
        from prometheus_client import CollectorRegistry
        SALES.labels("at import").inc(5)

        @app.job
        def stall():
            Counter("pushed", "", registry=(registry := CollectorRegistry())).inc()
            SALES.labels("book").inc()
            with OPEN_SALES.track_inprogress():
                record("stalled", registry.get_sample_value("pushed_total"))
                while not is_open("stall"):
                    time.sleep(0.01)
    """
    shop.app(recipe("Prometheus"), more)
    shop.enqueue("stall")
    site.start(env={"PROMETHEUS_MULTIPROC_DIR": str(site.path)} if own_folder else {})
    worker = site.await_event("stalled")["pid"]
    assert (metric("sales_total"), metric("open_sales")) == (6, 1)
    os.kill(worker, 9)
    site.await_event("stalled", count=2)
    assert (metric("sales_total"), metric("open_sales")) == (7, 1)
    assert site.values("stalled") == [1, 1]  # a registry made for one job counts only that job


def test_a_server_of_the_apps_own_is_refused_with_the_remedy(shop, site):
    port = free_port()
    shop.app(f"__import__('prometheus_client').start_http_server({port}, '127.0.0.1')")
    refusal = site.run("--burst", status=2, env={"PROMETHEUS_MULTIPROC_DIR": str(site.path)}).stderr
    assert "keep its port" in refusal
    assert "the pool's /metrics" in refusal
    with socket.create_server(("127.0.0.1", port)):
        done = site.run("check", "--load", status=2)
    assert "the pool's /metrics" in done.stdout + done.stderr

"""Slow links, and load balancers that drop idle connections."""

import signal
import time

import pytest

import jobpool
from servers.network import Network
from support import until

MIB = 1 << 20


@pytest.mark.matrix
@pytest.mark.parametrize(("size", "rate"), [(15 * MIB, 8e6), (MIB, 0.5e6)])
def test_a_job_that_takes_longer_to_send_than_the_timeout_is_stored(site, size, rate):
    with Network(site.server, rate) as network:
        app = jobpool.App(f"{network.url}?socket_timeout=1", "resque")
        app.enqueue("Job", "small")
        app.enqueue("Job", "x" * size)
    assert [len(job["args"][0]) for job in site.waiting()] == [5, size]


@pytest.mark.full
def test_so_is_a_result(new_site, server):
    with Network(server, rate=8e6) as network:
        site = new_site(network)
        site.app("@app.job(keep_result=60)\ndef large():\n    return 'x' * (15 << 20)")
        run = site.python("print(jobs.large.enqueue().run)")
        site.start(env={"REDIS_URL": f"{network.url}?socket_timeout=1"})
        stored = until(lambda: site.redis.lindex(f"resque:jobpool:result:{run}", 0))
    assert len(stored) > 15 * MIB


def test_a_server_that_stops_reading_a_large_job_is_still_an_outage(site):
    app = jobpool.App(f"{site.server.url}?socket_timeout=0.5", "resque")
    app.enqueue("Job")
    site.server.process.send_signal(signal.SIGSTOP)
    with pytest.raises(jobpool.RedisUnavailable, match="Timeout"):
        app.enqueue("Job", "x" * 15 * MIB)


def open_spare_connections(store, count):
    if count:
        store.borrow(lambda link: (link.call("TIME"), open_spare_connections(store, count - 1)))


@pytest.mark.parametrize("how", ["fin", "reset", "silence"])
def test_idle_connections_that_were_cut_cost_no_enqueue_and_repeat_none(site, how):
    with Network(site.server) as network:
        app = jobpool.App(network.url, "resque")
        open_spare_connections(app.client(), 4)
        network.cut(how)
        time.sleep(0.6)  # idle
        for number in range(5):
            app.enqueue("Job", number)
    assert [job["args"][0] for job in site.waiting()] == list(range(5))


def test_a_failure_in_mid_use_costs_one_enqueue_and_not_one_for_each_spare_connection(site):
    with Network(site.server) as network:
        app = jobpool.App(network.url, "resque")
        open_spare_connections(app.client(), 4)

        def cut_and_use(link):
            network.cut("reset")
            link.call("TIME")

        with pytest.raises(jobpool.RedisUnavailable):
            app.client().borrow(cut_and_use)
        app.enqueue("Job")
    assert len(site.waiting()) == 1

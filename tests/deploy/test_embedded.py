"""`redis: embedded`."""

import contextlib
import signal

import psutil
import pytest
import redis

from jobpool.config.paths import embedded_socket
from support import Pool, alive, holds_for, until


@pytest.fixture(autouse=True)
def embedded(site):
    site.config("default: 1\nidle: 0\nsettings: {redis: embedded}")
    socket = embedded_socket(site.path / ".jobpool")
    with redis.Redis(unix_socket_path=str(socket), protocol=2) as site.redis:
        yield


def servers(site):
    def is_server(process):
        try:
            return process.name().endswith("-server")
        except psutil.NoSuchProcess:
            return False

    return [process.pid for process in site.processes() if is_server(process)]


@pytest.mark.full
def test_producers_find_it_even_in_a_deep_folder_and_it_has_no_port(site):
    site.config(f"default: 1\nsettings: {{redis: 'embedded:{'deep/' * 40}data'}}")
    site.start()
    site.python("jobs.note.enqueue('found')")
    site.await_event("note", "found")
    [server] = servers(site)
    assert not psutil.Process(server).net_connections("inet")
    assert not site.server.client.dbsize()
    site.run("stop")


@pytest.mark.matrix
@pytest.mark.parametrize("ending", ["stop", "kill"])
def test_it_keeps_waiting_jobs_for_the_next_start(site, ending):
    site.start()
    site.push("note", "kept", queue="idle")
    if ending == "stop":
        site.run("stop")
        assert not servers(site)
    else:
        site.close()
    site.config("idle: 1\nsettings: {redis: embedded}")
    site.start()
    site.await_event("note", "kept")


@pytest.mark.full
def test_it_passes_to_the_next_manager(site, deploy):
    command = deploy()
    old, before = Pool(site.pid()), servers(site)
    site.run(*command)
    old.wait()
    site.push("note", "after")
    site.await_event("note", "after")
    assert servers(site) == before
    site.run("stop")
    until(lambda: not site.processes())


@pytest.mark.full
def test_it_is_adopted_after_the_manager_was_killed(site):
    killed = site.start()
    site.hold("orphan")
    before = servers(site)
    killed.signal(signal.SIGKILL)
    killed.wait()
    site.start()
    site.open("orphan")
    site.push("note", "after")
    site.await_event("note", "after")
    assert servers(site) == before
    assert site.values("start") == ["orphan"]


@pytest.mark.full
@pytest.mark.parametrize(
    "arguments",
    [[], pytest.param(["--run-dir", ".jobpool"], marks=pytest.mark.full)],
    ids=["apart", "one folder"],
)
def test_it_stops_after_the_last_worker(site, arguments):
    pool = site.start(*arguments)
    site.hold("last")
    pool.signal(signal.SIGINT)
    pool.wait()
    holds_for(0.2, lambda: servers(site))
    site.open("last")
    until(lambda: not site.processes())
    site.run("--burst")
    assert site.values("start") == ["last"]


def test_term_to_every_process_at_once_neither_loses_nor_repeats_a_job(site):
    pool = site.start()
    site.hold("running")
    site.push("note", "waiting")
    [server] = servers(site)
    for process in site.processes():
        with contextlib.suppress(psutil.NoSuchProcess):
            process.terminate()
    until(lambda: not alive(server))
    site.open("running")
    assert pool.wait() == 0
    until(lambda: not site.processes())
    assert not site.events("note")

    site.run("--burst")
    assert (site.values("start"), site.values("note")) == (["running"], ["waiting"])


def test_a_swap_that_would_leave_its_data_behind_is_refused(site, releases):
    config = "default: 1\nsettings: {redis: embedded}"
    releases.link("1", config=config)
    pool = site.start(program=releases.jobpool, cwd="current")
    releases.link("2", config=config)
    assert "leave them behind" in site.run("swap", status=1).stderr
    assert (site.pid(), len(servers(site))) == (pool.pid, 1)


def test_a_server_that_is_missing_or_does_not_start_is_named(site):
    path = {"PATH": str(site.path / "bin")}
    assert "needs redis-server or valkey-server" in site.run(env=path, status=1).stderr
    site.write("bin/valkey-server", "#!/bin/sh\necho bad append-only file").chmod(0o755)
    assert "bad append-only file" in site.run(env=path, status=1).stderr

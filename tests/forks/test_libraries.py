"""Widely used libraries, each used at import and then in jobs on two workers, through a swap."""

import contextlib
import http.server
import os
import shutil
import signal
import socket
import subprocess
import sys
import textwrap
import threading
from pathlib import Path

import pytest
from forks.libraries import APART, LIBRARIES, PRELUDE

from support import free_port, until

pytestmark = [pytest.mark.full, pytest.mark.timeout(900)]
MANUAL = Path(__file__).parents[2] / "docs/fork-safety.md"


class Echo(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"  # so that clients keep their connections

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def serving(port, *command):
    def listens():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL) as process:
        try:
            until(listens)
            yield f"127.0.0.1:{port}"
        finally:
            process.kill()


@pytest.fixture(scope="module")
def env(tmp_path_factory, postgres, libraries):
    """Starts the libraries' servers."""
    with contextlib.ExitStack() as servers:
        echo = servers.enter_context(http.server.ThreadingHTTPServer(("127.0.0.1", 0), Echo))
        threading.Thread(target=echo.serve_forever, daemon=True).start()
        servers.callback(echo.shutdown)
        env = {"PYTHONPATH": libraries, "ECHO": f"http://127.0.0.1:{echo.server_port}"}
        env |= {"DATABASE": postgres.url, "AWS_EC2_METADATA_DISABLED": "true"}
        port = free_port()
        memcached = ["memcached", "-l", "127.0.0.1", "-p", port, "-u", "nobody"]
        env["MEMCACHED"] = servers.enter_context(serving(port, *memcached))
        if shutil.which("mongod"):
            port, data = free_port(), tmp_path_factory.mktemp("mongo")
            mongod = ["mongod", "--port", port, "--dbpath", data, "--nounixsocket"]
            env["MONGO"] = servers.enter_context(serving(port, *mongod))
        yield env


TOGETHER = [name for name in LIBRARIES if name != "pymongo"]


@pytest.mark.parametrize(
    "names", [TOGETHER, ["pymongo"], *([name] for name in APART)], ids=["most", "pymongo", *APART]
)
def test_libraries_work_before_and_after_a_swap(trial, env, names):
    if names == ["pymongo"] and "MONGO" not in env:
        pytest.skip("mongod is not on PATH, and system package managers do not have it")
    table = LIBRARIES | APART
    cases = {
        name.replace(".", "_"): f"{PRELUDE}{textwrap.dedent(table[name])}\nassert use()"
        for name in names
    }
    trial.start(cases, **env)
    all_work = [dict.fromkeys(cases, True)] * 2
    assert trial.on_both_workers() == all_work
    assert trial.on_both_workers() == all_work
    trial.site.run("swap")
    until(lambda: "the manager has ended" in trial.site.log())
    assert trial.on_both_workers() == all_work
    trial.stop()
    assert "Traceback" not in trial.site.log()
    assert "threads at import" not in trial.site.log()
    assert "may not work" not in trial.site.log()


@pytest.mark.parametrize("first", ["jobpool", "gevent"])
def test_a_pool_under_gevent_times_out_respawns_and_swaps(site, env, first):
    patch = "import gevent.monkey; gevent.monkey.patch_all()"
    site.app(f"{patch}\napp.job(name='jobs.nap', timeout=0.2)(lambda: time.sleep(60))")
    site.write("pool.py", f"{patch}\nimport jobpool; jobpool.run('jobs', pidfile='pool.pid')")
    if first == "jobpool":
        pool = site.start(env=env)
    else:
        pool = site.spawn("pool.py", program=sys.executable, env=env)
        until(site.pid)
    [worker] = pool.await_workers(1, "Waiting")
    site.push("nap")
    assert "JobTimeout" in until(site.failures)[0]["exception"]
    assert site.hold("a") == worker
    os.kill(worker, signal.SIGKILL)
    site.await_event("start", "a", count=2)
    site.open("a")
    for number in range(2):
        site.run("swap")
        site.push("note", number)
        site.await_event("note", number)
    pool.signal(signal.SIGTERM)
    assert pool.wait() == 0
    assert "Traceback" not in site.log()


def test_the_manual_lists_them():
    listed = MANUAL.read_text().lower()
    assert [name for name in LIBRARIES | APART if name.partition(".")[0] not in listed] == []

import gzip
import json
import re
import socket
import textwrap
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import rq

RECIPES = Path(__file__).parents[2] / "docs/recipes.md"
ENGINES = {
    "native": "",
    "max_jobs": "max_jobs: 1",
    "fork_per_job": "fork_per_job: true",
    "unpreloaded": "preload: false",
    "rq": "engine: rq",
    "rq-simple": "engine: rq, rq: {worker_class: rq.SimpleWorker}",
    "custom": "engine: 'jobs:loop'",
}

MORE_JOBS = """
import ctypes, signal

@app.job
def crash():
    ctypes.string_at(0)

@app.job
def hang():
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGALRM, signal.SIGURG})
    time.sleep(600)

def loop(worker):
    import contextlib, redis
    client = redis.Redis.from_url(os.environ["REDIS_URL"])
    while worker.proceed():
        if not (raw := client.lpop("resque:queue:default")):
            worker.wait(0.02)
            continue
        job = json.loads(raw)
        name, id, headers = job["class"], job["jobpool"]["run"], job["jobpool"].get("headers")
        with contextlib.suppress(Exception), worker.busy(name, id=id, headers=headers):
            app.jobs[name](*job["args"])
"""


class Shop:
    """An app with some telemetry, under one of the engines."""

    def __init__(self, site, engine):
        self.site, self.engine, self.is_rq = site, engine, engine.startswith("rq")
        self.configure()
        self._count = 0

    def configure(self, *settings, workers=1):
        settings = ", ".join(filter(None, ["app: jobs", ENGINES[self.engine], *settings]))
        self.site.config(f"default: {workers}\nsettings: {{{settings}}}")

    def app(self, *parts):
        self.site.app("\n".join([MORE_JOBS, *map(textwrap.dedent, parts)]))

    def enqueue(self, job, *args, headers=None, **rq_options):
        """Returns its id."""
        self._count += 1
        id = f"job-{self._count}"
        if self.is_rq:
            queue = rq.Queue(connection=self.site.redis)
            queue.enqueue(f"jobs.{job}", *args, job_id=id, meta=headers, **rq_options)
        else:
            meta = {"run": id} | ({"headers": headers} if headers else {})
            payload = {"class": f"jobs.{job}", "args": args, "jobpool": meta}
            self.site.redis.rpush("resque:queue:default", json.dumps(payload))
        return id

    def settle(self):
        """Wait until what is enqueued has run, if there is one worker."""
        self.site.await_event("note", self.enqueue("note", f"job-{self._count + 1}"))


@pytest.fixture
def shop(request, site):
    return Shop(site, getattr(request, "param", "native"))


@pytest.fixture
def recipe():
    """The Python code under a heading of the recipes."""

    def code(heading):
        section = RECIPES.read_text().partition(f"\n## {heading}\n")[2]
        return re.search(r"```python\n(.*?)```", section, re.DOTALL)[1]

    return code


class Collector(ThreadingHTTPServer):
    """Keeps the bodies that are posted to it."""

    def __init__(self):
        self.bodies = bodies = []

        class Post(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers["Content-Length"]))
                zipped = self.headers["Content-Encoding"] == "gzip"
                bodies.append(gzip.decompress(body) if zipped else body)
                self.send_response_only(200)
                self.send_header("Content-Length", "0")
                self.end_headers()

        super().__init__(("127.0.0.1", 0), Post)


def point_at(site, port):
    foreign = ("SENTRY_", "OTEL_", "PROMETHEUS_")
    site.env = {name: value for name, value in site.env.items() if not name.startswith(foreign)}
    site.env |= {
        "SENTRY_DSN": f"http://key@127.0.0.1:{port}/1",
        "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{port}",
        "OTEL_BSP_SCHEDULE_DELAY": "600000",  # so that only a flush sends spans
        "no_proxy": "127.0.0.1",
    }


@pytest.fixture
def collector(site):
    with Collector() as collector:
        threading.Thread(target=collector.serve_forever, args=(0.02,), daemon=True).start()
        point_at(site, collector.server_port)
        yield collector
        collector.shutdown()


@pytest.fixture
def silent_collector(site):
    """It takes connections, and never answers."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        point_at(site, listener.getsockname()[1])
        yield

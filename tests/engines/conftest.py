import functools
import json
import subprocess
import sys
import textwrap
import venv
from pathlib import Path

import pytest

from support import until

ROOT = Path(__file__).parents[2]
TASKS = Path(__file__).with_name("rq_tasks.py").read_text()
PINNED = {"rq-1.13": ("rq==1.13.0",), "rq-2.10": ("rq==2.10.0",)}

# Evaluates a line at a time, with the RQ of the environment under test.
PRODUCER = """
import json, os, sys
from datetime import timedelta
import redis, rq, rq.command, rq.serializers, rq.suspension, tasks
from rq.job import Job
connection = redis.Redis.from_url(os.environ["REDIS_URL"])
def queue(name="default", **options):
    return rq.Queue(name, connection=connection, **options)
for line in sys.stdin:
    print(json.dumps(eval(line), default=str), flush=True)
"""


@pytest.fixture(scope="session")
def environment(tmp_path_factory):
    """Makes a virtual environment with jobpool and more packages, and gives its `bin`."""

    @functools.cache
    def make(*requirements):
        path = tmp_path_factory.mktemp("venv")
        venv.create(path, with_pip=True)
        install = ["install", "--quiet", "--editable", ROOT, *requirements]
        subprocess.run([path / "bin/pip", *install], check=True)
        return path / "bin"

    return make


class RqApp:
    """An RQ app in a site, and a producer for it."""

    def __init__(self, site, programs):
        self.site, self.programs = site, programs
        (site.path / "jobs.py").unlink()
        self.tasks()
        self.config()
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self._producer = site.spawn("-c", PRODUCER, program=programs / "python", **pipes).process

    def tasks(self, more=""):
        self.site.write("tasks.py", f"{TASKS}\n\n{textwrap.dedent(more)}")

    def config(self, counts="default: 1", settings="", rq=""):
        settings = ", ".join(filter(None, ["engine: rq, app: tasks", settings, f"rq: {{{rq}}}"]))
        self.site.config(f"{counts}\nsettings: {{{settings}}}")

    def start(self, *arguments, **options):
        return self.site.start(*arguments, program=self.programs / "jobpool", **options)

    def run(self, *arguments, **options):
        return self.site.run(*arguments, program=self.programs / "jobpool", **options)

    def ask(self, expression):
        print(expression, file=self._producer.stdin, flush=True)
        answer = self._producer.stdout.readline()
        assert answer, self.site.log()
        return json.loads(answer)

    def enqueue(self, call, queue="default"):
        """`call` is the arguments of RQ's `enqueue`, after "tasks.". Returns the job's id."""
        return self.ask(f"queue({queue!r}).enqueue(tasks.{call}).id")

    def hold(self, gate, more=""):
        job = self.enqueue(f"hold, {gate!r}, {more}")
        return job, self.site.await_event("start", gate)

    def status(self, job):
        return self.site.redis.hget(f"rq:job:{job}", "status").decode()

    def await_status(self, job, status):
        until(lambda: self.status(job) == status)

    def failure(self, job):
        until(lambda: self.site.redis.zscore("rq:failed:default", job))
        fetch = f"Job.fetch({job!r}, connection=connection)"
        return self.ask(f"{fetch}.latest_result().exc_string")

    def waiting(self, queue="default"):
        return [job.decode() for job in self.site.redis.lrange(f"rq:queue:{queue}", 0, -1)]

    def loose_ends(self):
        """The keys that say that some job is taken or running."""
        patterns = ("rq:jobpool:*", "rq:wip:*", "rq:execution*", "*:intermediate")
        keys = [key for pattern in patterns for key in self.site.redis.keys(pattern)]
        lasting = (b"rq:jobpool:steady", b"rq:jobpool:parameters")
        return [key for key in keys if key not in lasting]


@pytest.fixture(params=["current", *(pytest.param(v, marks=pytest.mark.full) for v in PINNED)])
def rq(request, site, environment):
    """Every test that takes this runs against each supported RQ."""
    pinned = PINNED.get(request.param)
    return RqApp(site, environment(*pinned) if pinned else Path(sys.executable).parent)


@pytest.fixture
def current_rq(site):
    return RqApp(site, Path(sys.executable).parent)


@pytest.fixture(params=["rq.Worker", "rq.SimpleWorker"])
def worker_class(request, rq):
    rq.config(rq=f"worker_class: {request.param}")
    return request.param

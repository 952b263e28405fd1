"""One app under any of the engines, for tests of what must hold in all of them."""

import json
import textwrap

import pytest
import rq

ENGINES = {
    "native": "",
    "max_jobs": "max_jobs: 1",
    "fork_per_job": "fork_per_job: true",
    "unpreloaded": "preload: false",
    "rq": "engine: rq",
    "rq-no-fork": "engine: rq, fork_per_job: false",
    "rq-simple": "engine: rq, rq: {worker_class: rq.SimpleWorker}",
    "rq-1.13": "engine: rq",
    "rq-2.10": "engine: rq",
    "django-rq": "engine: django-rq",
    "django-rq-unpreloaded": "engine: django-rq, preload: false",
    "custom": "engine: 'jobs:loop'",
}
OLDER_RQS = {"rq-1.13": "rq==1.13.0", "rq-2.10": "rq==2.10.0"}
OTHER_RQS = [*OLDER_RQS, "django-rq", "django-rq-unpreloaded"]  # which have to be installed

DJANGO_RQ = """
    import os
    SECRET_KEY = "x"
    INSTALLED_APPS = ["django_rq", "django.contrib.auth", "django.contrib.contenttypes"]
    RQ_QUEUES = {"default": {"URL": os.environ["REDIS_URL"]}}
"""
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
        failures = contextlib.suppress(Exception, jobpool.JobTimeout)
        with failures, worker.busy(name, id=id, headers=headers):
            app.jobs[name](*job["args"])
"""


def shops(*quick, slow=()):
    """Run a test with a `shop` for each of these engines, the slow ones only in the full run."""
    slow = [pytest.param(engine, marks=pytest.mark.full) for engine in slow]
    return pytest.mark.parametrize("shop", [*quick, *slow], indirect=True)


class Shop:
    """Runs the functions of a site's jobs.py under one engine."""

    def __init__(self, site, engine, installed):
        self.site, self.engine, self._count = site, engine, 0
        self.is_rq = "rq" in engine.split("-")
        self.configure()
        if engine in OLDER_RQS:
            site.env |= installed(OLDER_RQS[engine], "--no-deps")
        elif engine.startswith("django-rq"):
            site.write("settings.py", DJANGO_RQ)
            site.env |= installed("django-rq", "--no-deps") | {"DJANGO_SETTINGS_MODULE": "settings"}

    def configure(self, *settings, workers=1):
        settings = ", ".join(filter(None, ["app: jobs", ENGINES[self.engine], *settings]))
        self.site.config(f"default: {workers}\nsettings: {{{settings}}}")

    def app(self, *parts):
        self.site.app("\n".join([MORE_JOBS, *map(textwrap.dedent, parts)]))

    def start(self, code, *settings):
        self.app(code)
        self.configure(*settings)
        return self.site.start()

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

    def notes(self):
        return json.loads(self.site.run("status", "--json").stdout)["notes"]

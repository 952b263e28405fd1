import json

import pytest
import rq

SETTINGS = {
    "native": "",
    "fork_per_job": "fork_per_job: true",
    "rq": "engine: rq",
    "rq without forks": "engine: rq, fork_per_job: false",
    "custom": "engine: 'jobs:loop'",
}

LOOP = """
import redis

def loop(worker):
    client = redis.Redis.from_url(os.environ["REDIS_URL"])
    while worker.proceed():
        if not (raw := client.lpop("resque:queue:default")):
            worker.wait(0.02)
            continue
        job = json.loads(raw)
        try:
            with worker.busy(job["class"]):
                app.jobs[job["class"]](*job["args"])
        except jobpool.JobTimeout:
            pass
"""


class Engine:
    """Runs the same functions of jobs.py under any engine, on one worker."""

    def __init__(self, name, site):
        self.name, self.site = name, site

    def start(self, code, *settings, arguments=()):
        self.site.app(f"{code}\n{LOOP}")
        stated = ", ".join(filter(None, [SETTINGS[self.name], *settings]))
        self.site.config(f"default: 1\nsettings: {{{stated}}}")
        return self.site.start(*arguments)

    def push(self, job, *args):
        if self.name.startswith("rq"):
            rq.Queue(connection=self.site.redis).enqueue(f"jobs.{job}", *args)
        else:
            self.site.push(job, *args)

    def notes(self):
        return json.loads(self.site.run("status", "--json").stdout)["notes"]


@pytest.fixture(
    params=[
        name if name in ("native", "rq") else pytest.param(name, marks=pytest.mark.full)
        for name in SETTINGS
    ]
)
def engine(request, site):
    return Engine(request.param, site)

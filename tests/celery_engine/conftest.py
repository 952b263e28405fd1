import json
import sys
import textwrap
from pathlib import Path

import pytest

from support import Site

OLDER = [pytest.param(v, marks=pytest.mark.full) for v in ("5.3", "5.4", "5.5", "5.6")]
SAMPLE_TASKS = Path(__file__).with_name("sample_tasks.py").read_text()


class Project(Site):
    """A site whose tasks.py is a Celery app, with broker and result store on the test's Redis."""

    def __init__(self, path, server):
        super().__init__(path, server)
        (path / "jobs.py").unlink()
        self.tasks()
        self.pool()

    def tasks(self, more="", **conf):
        """The sample tasks with these settings of Celery's, followed by `more`."""
        first, rest = SAMPLE_TASKS.split("\n\n\n", 1)
        self.write("tasks.py", f"{first}\napp.conf.update({conf!r})\n{rest}{textwrap.dedent(more)}")
        for cached in self.path.glob("__pycache__/*.pyc"):
            cached.unlink()

    def pool(self, counts="celery: 1", **settings):
        """Write pool.yml."""
        settings = {"engine": "celery", "app": "tasks:app"} | settings
        self.config(f"{counts}\nsettings: {json.dumps(settings)}")

    def client(self, code, **options):
        """Run code as a producer would, with all of tasks.py imported. Returns what it prints."""
        code = (
            f"from celery import chain, chord, group\nfrom tasks import *\n{textwrap.dedent(code)}"
        )
        return self.run("-c", code, program=sys.executable, **options).stdout.strip()

    def result(self, id):
        """What the result store has, or None."""
        return json.loads(self.redis.get(f"celery-task-meta-{id}") or "null")

    def failures(self):
        return [json.loads(each) for each in self.redis.lrange("celery-jobpool:failed", 0, -1)]


@pytest.fixture
def new_project(new_site):
    return lambda server, name="proj": new_site(server, name, Project)


@pytest.fixture
def project(new_project, server):
    return new_project(server)


@pytest.fixture(params=["current", *OLDER])
def each_celery(request, project, installed):
    """Repeats a test for each supported Celery, with the kombu and redis-py of its time."""
    if (version := request.param) != "current":
        # Under redis-py 5.3, a producer deadlocks when a result is collected during a subscription.
        pins = f"celery[redis]=={version}.*", f"kombu=={version}.*", "redis!=5.3.*"
        project.env |= installed(*pins)

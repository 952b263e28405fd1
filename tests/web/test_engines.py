import re
import sys

import pytest

from jobpool import App
from support import until
from support.dashboard import Visitor

TASKS = """
    import os
    from pathlib import Path

    DECORATOR
    def sign_in(user, password, **options):
        if not Path("mended").exists():
            raise PermissionError(f"{user} has not got {password}")
        Path("signed-in").touch()
"""
CALL = "('ada', 'hunter2'), {'api_key': 'hunter3', 'page': 7}"


def rq(site, _serializer):
    site.write("tasks.py", TASKS.replace("DECORATOR", ""))
    site.config("default: 1\nsettings:\n  engine: rq\n  redis: ${REDIS_URL}")
    queue = f"rq.Queue(connection=redis.Redis.from_url({site.server.url!r}))"
    return f"import redis, rq; {queue}.enqueue_call('tasks.sign_in', {CALL})"


def celery(site, serializer):
    site.write("tasks.py", TASKS.replace("DECORATOR", "import proj\n    @proj.app.task(name='go')"))
    app = f"celery.Celery(broker={site.server.url!r}, include=['tasks'])"
    app += f"\napp.conf.update(task_serializer={serializer!r}, accept_content=[{serializer!r}])"
    site.write("proj.py", f"import celery\napp = {app}")
    site.config("celery: 1\nsettings:\n  engine: celery\n  app: proj:app")
    return f"import tasks; tasks.sign_in.apply_async({CALL})"


@pytest.mark.full
@pytest.mark.parametrize(
    ("engine", "serializer"), [(rq, "pickle"), (celery, "json"), (celery, "pickle")]
)
def test_another_engines_failure_is_shown_without_secrets_and_retried(site, engine, serializer):
    """The dashboard has none of the jobs' code."""
    site.run("-c", engine(site, serializer), program=sys.executable)
    site.start(env={"C_FORCE_ROOT": "1"})
    user = Visitor.in_flask(App(redis=site.server.url, namespace="resque"), "ada")
    groups = until(lambda: "PermissionError" in (page := user.get("/failures")).text and page)
    job = groups.follow("ada has not got ***")
    assert re.search(r"sign_in \S+/tasks\.py:\d", job.text) and "page" in job.text
    for page in (groups, job, groups.follow("PermissionError"), user.get("/search?q=ADA")):
        assert engine.__name__ in page.text and "ada has not got" in page.text
        assert "hunter" not in page.source
    assert "PermissionError" not in user.get("/search?q=hunter").text

    site.write("mended", "")
    assert "Retried 1 failed job" in job.press("Retry").text
    until((site.path / "signed-in").exists)
    until(lambda: "2 attempts" in user.get("/").text)

"""The start and its refusals, Celery's signals, and its settings for child processes."""

import re
import signal
import sys
from pathlib import Path

import pytest

from support import until

full = pytest.mark.full
SIGNALS = """
from celery import bootsteps
from celery.utils.log import get_task_logger

def listen(name):
    getattr(signals, name).connect(lambda **_: note("signal", name), weak=False)

for name in '''import_modules celeryd_init worker_init after_setup_logger celeryd_after_setup
    worker_process_init worker_ready task_received task_prerun task_success task_postrun
    worker_shutting_down worker_process_shutdown worker_shutdown'''.split():
    listen(name)

class Probe(bootsteps.StartStopStep):
    requires = {"celery.worker.components:Timer"}
    def start(self, worker): worker.timer.call_repeatedly(0.05, note, ("probe",))
    def stop(self, worker): note("probe stopped")

app.steps["worker"].add(Probe)

@app.task
def logs():
    get_task_logger(__name__).info("from the task")
"""
BEFORE_FORK = "import_modules celeryd_init worker_init after_setup_logger celeryd_after_setup"
IN_A_WORKER = "worker_process_init task_received task_prerun task_success task_postrun"


@pytest.mark.parametrize("preload", [True, pytest.param(False, marks=full)])
@pytest.mark.usefixtures("each_celery")
def test_signals_come_in_celerys_order(project, preload):
    project.tasks(SIGNALS)
    project.pool(preload=preload, celery_log_level="info")
    pool = project.start()
    (worker,) = pool.workers()
    project.client("logs.apply_async(task_id='7').get(timeout=20)")
    node = project.await_event("probe")["pid"]
    pool.signal(signal.SIGTERM)
    assert pool.wait() == 0
    until(lambda: not project.processes())

    def heard(pid):
        return " ".join(each["value"] for each in project.events("signal") if each["pid"] == pid)

    first = "" if preload else f"{BEFORE_FORK} "
    assert heard(pool.pid) == BEFORE_FORK
    assert heard(worker) == f"{first}{IN_A_WORKER} worker_process_shutdown"
    assert heard(node) == f"{first}worker_ready worker_shutting_down worker_shutdown"
    assert project.values("signal")[-1] == "worker_shutdown" and project.events("probe stopped")
    assert f"/Worker-{worker}] tasks.logs[7]: from the task" in project.log()
    assert "Task tasks.logs[7] succeeded" in project.log()


@full
@pytest.mark.parametrize(
    ("conf", "settings", "workers"),
    [
        ({"worker_max_tasks_per_child": 2}, {}, 2),
        ({"worker_max_tasks_per_child": 2}, {"max_jobs": 4}, 1),
        ({"worker_max_memory_per_child": 60_000}, {}, 4),
        ({}, {"fork_per_job": True}, 4),
    ],
)
def test_celerys_limits_for_a_child_are_the_defaults(project, conf, settings, workers):
    project.tasks(
        "kept = []\n@app.task\ndef grow(): kept.append(b'x' * 70_000_000); note('grew')", **conf
    )
    project.pool(**settings)
    project.client("for _ in range(4): grow.delay()")
    project.run("--burst")
    pids = [event["pid"] for event in project.events("grew")]
    assert (len(pids), len(set(pids))) == (4, workers)


@full
def test_dev_logs_each_task_and_follows_the_source(project):
    project.start("--dev")
    project.client("add.delay(1, 1)")
    project.await_log("tasks.add succeeded after")
    project.tasks("@app.task\ndef new(): note('new')")
    project.client("new.delay()")
    project.await_event("new")


REFUSED = {
    "needs Redis as the broker, but the app's is memory://": "app.conf.broker_url = 'memory://'",
    "celery is a broadcast queue": """
        from kombu.common import Broadcast
        app.conf.task_queues = [Broadcast("celery")]
    """,
    "consumer bootsteps (Extra)": """
        from celery import bootsteps
        app.steps["consumer"].add(type("Extra", (bootsteps.ConsumerStep,), {}))
    """,
    "tasks.add has a Strategy of its own": "add.Strategy = print",
    "lacks celery.worker.state.REVOKE_EXPIRES": """
        from celery.worker import request, state
        del state.REVOKE_EXPIRES
    """,
    "queue 'celery' isn't defined": """
        app.conf.update(task_create_missing_queues=False, task_default_queue="other")
    """,
    "has no Celery app": "app = None",
}


@pytest.mark.parametrize(
    "cause", [pytest.param(each, marks=[full] * (n > 0)) for n, each in enumerate(REFUSED)]
)
def test_refusals_name_their_cause(project, cause):
    project.tasks(REFUSED[cause])
    assert cause in project.run(status=2).stderr


DJANGO_SETTINGS = """
import os
SECRET_KEY, INSTALLED_APPS = "x", ["proj"]
DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": "db.sqlite3"}}
CELERY_BROKER_URL = CELERY_RESULT_BACKEND = os.environ["REDIS_URL"]
CELERY_TASK_ROUTES = {"proj.tasks.*": "mail"}
"""
DJANGO_APP = """
import os
from celery import Celery
os.environ.setdefault("DJANGO_SETTINGS_MODULE", "proj.settings")
app = Celery("proj")
app.config_from_object("django.conf:settings", namespace="CELERY")
app.autodiscover_tasks()
"""
DJANGO_TASKS = """
from celery import shared_task
from django.db import connection

@shared_task
def was_connected():
    before = connection.connection is not None
    connection.cursor().execute("select 1")
    return before
"""
DJANGO_CLIENT = """
from proj.celery import app
for _ in range(5):  # more than there are workers; only Celery's fix-up closes the connection
    assert app.send_task("proj.tasks.was_connected").get(timeout=20) is False
"""


@full
def test_the_manuals_pool_runs_a_django_project(project):
    manual = (Path(__file__).parents[2] / "docs/celery.md").read_text()
    project.config(re.search(r"```yaml\n(.*?)```", manual, re.DOTALL)[1])
    project.write("proj/__init__.py", "")
    project.write("proj/settings.py", DJANGO_SETTINGS)
    project.write("proj/celery.py", DJANGO_APP)
    project.write("proj/tasks.py", DJANGO_TASKS)
    project.start()
    project.run("-c", DJANGO_CLIENT, program=sys.executable)


@full
def test_native_and_celery_groups_share_a_pool(project):
    project.app()
    project.pool(
        "default: 1\ncelery: 1",
        engine="native",
        app=["jobs", "tasks"],
        groups={"celery": {"engine": "celery"}},
    )
    project.push("note", "native")
    project.client("mark.delay('celery')")
    project.run("--burst")
    assert (project.values("note"), project.values("mark")) == (["native"], ["celery"])

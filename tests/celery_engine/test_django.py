"""A Django project whose results and schedule are in its database."""

import json
import signal
import sys
import textwrap

import pytest

from support import holds_for, until

pytestmark = [pytest.mark.full, pytest.mark.timeout(300)]

PACKAGES = (
    *("--no-deps", "django-celery-results", "django-celery-beat", "django-timezone-field"),
    *("python-crontab", "cron-descriptor<2"),
)
SETTINGS = """
    import os
    SECRET_KEY, USE_TZ, TIME_ZONE = "test", True, "Europe/Berlin"
    INSTALLED_APPS = ["django_celery_results", "django_celery_beat", "shop"]
    DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": "db.sqlite3",
                             "OPTIONS": {"timeout": 30, "transaction_mode": "IMMEDIATE"}}}
    CELERY_BROKER_URL, CELERY_RESULT_BACKEND = os.environ["REDIS_URL"], "django-db"
    CELERY_TIMEZONE, CELERY_BEAT_MAX_LOOP_INTERVAL = TIME_ZONE, 0.5
"""
# As in Celery's own guide, where nothing but this file names the settings.
APP = """
    import os
    from celery import Celery
    os.environ.setdefault("DJANGO_SETTINGS_MODULE", "proj.settings")
    app = Celery("proj")
    app.config_from_object("django.conf:settings", namespace="CELERY")
    app.autodiscover_tasks()
"""
TASKS = """
    import json, os, time
    from celery import shared_task
    from django.db.models.signals import pre_save
    from django_celery_beat.models import PeriodicTask

    @shared_task
    def add(*numbers):
        return sum(numbers)

    @shared_task
    def total(numbers):
        return sum(numbers)

    @shared_task
    def crash():
        os._exit(1)

    @shared_task
    def mark(value):
        with open("events.jsonl", "a") as events:
            print(json.dumps({"kind": "mark", "value": value, "at": time.time()}), file=events)

    def die_before_a_tick_is_stored(instance, **_):
        if instance.total_run_count and os.path.exists(f"die-{instance.name}"):
            os.remove(f"die-{instance.name}")
            os._exit(1)

    pre_save.connect(die_before_a_tick_is_stored, PeriodicTask)
"""
PREAMBLE = """
import json, time, django, proj
django.setup()
from datetime import timedelta
from celery import chord
from django.utils.timezone import now
from django_celery_beat.models import *
from shop.tasks import *
"""


@pytest.fixture
def shell(project, installed):
    """Sets the project up, and gives a function that runs code in it."""
    project.env |= installed(*PACKAGES)
    project.write("proj/__init__.py", "from proj.celery import app")
    project.write("proj/settings.py", SETTINGS)
    project.write("proj/celery.py", APP)
    project.write("shop/tasks.py", TASKS)
    project.write("shop/__init__.py", "")
    project.run("-m", "django", "migrate", "--settings", "proj.settings", program=sys.executable)

    def run(code):
        done = project.run("-c", PREAMBLE + textwrap.dedent(code), program=sys.executable)
        return json.loads(done.stdout or "null")

    return run


@pytest.mark.parametrize("preload", [True, False])
def test_results_chords_and_lost_workers_reach_the_database(project, shell, preload):
    project.pool("celery: 2", app="proj", preload=preload)
    assert not project.start().children("jobpool-beat")
    results = shell("""
        summed = chord(add.s(n, n) for n in range(4))(total.s()).get(30)
        lost = crash.delay().get(30, propagate=False)
        (later := add.apply_async([1], countdown=3600)).revoke()
        print(json.dumps([summed, type(lost).__name__, proj.app.control.inspect(
            limit=1, timeout=20).revoked().popitem()[1] == [later.id]]))""")
    assert results == [12, "WorkerLostError", True]


def test_entries_of_the_database_fire_once_through_swaps_and_deaths(project, shell):
    project.pool(app="proj", celery_beat="django")
    pool = project.start()
    for name in ("once", "hourly"):
        project.write(f"die-{name}", "")
    shell("""
        def entry(name, **fields):
            PeriodicTask.objects.create(
                name=name, task="shop.tasks.mark", args=json.dumps([name]), **fields)
        every = lambda seconds: IntervalSchedule.objects.create(every=seconds, period="seconds")
        entry("often", interval=every(2))
        entry("hourly", interval=every(3600), last_run_at=now() - timedelta(hours=2))
        soon = ClockedSchedule.objects.create(clocked_time=now() + timedelta(seconds=3))
        entry("once", clocked=soon, one_off=True)""")
    for name in ("once", "hourly"):
        project.await_event("mark", name)
    until(lambda: not list(project.path.glob("die-*")))
    for _ in range(2):
        project.await_event("mark", "often", count=len(project.events("mark", "often")) + 1)
        project.run("swap")
    project.await_event("mark", "often", count=len(project.events("mark", "often")) + 2)
    rows = {row["name"]: row for row in json.loads(project.run("schedules", "--json").stdout)}
    assert rows["hourly"]["last"] and rows["hourly"]["cron"] == "every 3600 s"

    shell("PeriodicTask.objects.get(name='often').delete()")
    until(lambda: "often" not in project.run("schedules").stdout)
    count = len(project.events("mark"))
    holds_for(2.5, lambda: len(project.events("mark")) == count)
    assert [project.values("mark").count(name) for name in ("once", "hourly")] == [1, 1]
    stored = shell("print(json.dumps(list(PeriodicTask.objects.values_list('name', 'enabled'))))")
    assert ["once", False] in stored
    pool.signal(signal.SIGTERM)
    assert pool.wait() == 0

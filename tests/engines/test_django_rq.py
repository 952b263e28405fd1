"""A real Django project with django-rq, whose queues lie on two servers."""

import os
import signal

import pytest

from support import until

pytestmark = [pytest.mark.full, pytest.mark.timeout(900)]

SETTINGS = """
INSTALLED_APPS += ["django_rq"]
RQ_QUEUES = {{
    "default": {{"URL": {near!r}, "DEFAULT_TIMEOUT": 77}},
    "mail_fast": {{"URL": {far!r}}},
    "mail_slow": {{"URL": {far!r}}},
}}
RQ = {{"WORKER_CLASS": "tasks.ShopWorker"}}
RQ_EXCEPTION_HANDLERS = ["tasks.handler"]
"""

TASKS = """
    from django.contrib.auth.models import User

    User.objects.count()  # opens a connection in the manager

    class ShopWorker(rq.Worker):
        def execute_job(self, job, queue):
            record("shop worker", queue.name)
            super().execute_job(job, queue)

    def sign_up(name):
        User.objects.create(username=name)
        record("users", User.objects.count(), timeout=rq.get_current_job().timeout)
"""


def test_a_django_project(current_rq, site, new_server, environment):
    rq, far = current_rq, new_server().start()
    rq.programs = environment("django", "django-rq")
    site.run("startproject", "shop", ".", program=rq.programs / "django-admin")
    with (site.path / "shop/settings.py").open("a") as settings:
        settings.write(SETTINGS.format(near=site.server.url, far=far.url))

    def manage(*arguments):
        return site.run("manage.py", *arguments, program=rq.programs / "python").stdout

    def enqueue(queue, call):
        prelude = "import django_rq, tasks; from datetime import timedelta"
        manage("shell", "-c", f"{prelude}; django_rq.get_queue({queue!r}).{call}")

    manage("migrate")
    rq.tasks(TASKS)
    site.config("default: 1\n'mail_*': 1\nsettings: {engine: django-rq, app: tasks}")
    assert "DJANGO_SETTINGS_MODULE" in rq.run("--app", "os", status=2).stderr
    site.env["DJANGO_SETTINGS_MODULE"] = "shop.settings"
    rq.start()

    enqueue("default", "enqueue(tasks.sign_up, 'ann')")
    assert site.await_event("users", 1)["timeout"] == 77
    enqueue("mail_slow", "enqueue_in(timedelta(seconds=1), tasks.sign_up, 'bo')")
    site.await_event("users", 2)
    enqueue("default", "enqueue(tasks.fail, 'oh')")
    site.await_event("handled", "ValueError")
    assert site.values("shop worker") == ["default", "mail_slow", "default"]

    enqueue("mail_fast", "enqueue(tasks.hold, 'a')")
    os.kill(site.await_event("start", "a")["parent"], signal.SIGKILL)
    site.await_event("start", "a", count=2)
    rq.run("swap")
    site.open("a")
    until(lambda: far.client.zcard("rq:finished:mail_fast") == 1)
    assert site.values("start") == ["a", "a"]
    assert "mail_fast" in manage("rqstats")

    site.config("defualt: 1\nsettings: {engine: django-rq, app: tasks}")
    for command in ("reload", "swap"):
        assert "RQ_QUEUES has no queue 'defualt'" in rq.run(command, status=None).stderr

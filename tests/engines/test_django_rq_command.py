"""A project's own `rqworker` command does under the pool what it does before it works."""

import pytest

pytestmark = [pytest.mark.full, pytest.mark.timeout(900)]

SETTINGS = """
SECRET_KEY = "x"
INSTALLED_APPS = ["shop", "django_rq", "django.contrib.auth", "django.contrib.contenttypes"]
ROOT_URLCONF = "shop.urls"
RQ_QUEUES = {{"default": {{"URL": {url!r}}}}}
"""

URLS = """
    import tasks
    tasks.record("urls imported")
    tasks.SYSTEM_JOBS.append(tasks.link)
    urlpatterns = []
"""

TASKS = """
    SYSTEM_JOBS = []

    def link():
        from django.urls import get_resolver
        record("linked", get_resolver().url_patterns)
"""

COMMAND = """
    import django_rq, tasks
    from django_rq.management.commands import rqworker

    class Command(rqworker.Command):
        def handle(self, *queues, **options):
            tasks.record("queues", queues)
            for job in tasks.SYSTEM_JOBS:
                django_rq.enqueue(job)
            {work}
"""


@pytest.mark.parametrize(
    "work", ["super().handle(*queues, **options)", "django_rq.get_worker(*queues).work()"]
)
def test_a_system_job_that_the_urlconf_registers_is_enqueued(current_rq, site, environment, work):
    current_rq.programs = environment("django", "django-rq")
    current_rq.tasks(TASKS)
    site.write("shop/settings.py", SETTINGS.format(url=site.server.url))
    site.write("shop/urls.py", URLS)
    site.write("shop/management/commands/rqworker.py", COMMAND.format(work=work))
    site.config("default: 1\nsettings: {engine: django-rq, app: tasks}")
    site.env["DJANGO_SETTINGS_MODULE"] = "shop.settings"
    current_rq.run("check", "--load")
    assert not site.events("queues")

    pool = current_rq.start()
    site.await_event("linked")
    assert site.values("queues") == [["default"]]
    assert [event["pid"] for event in site.events("urls imported")][1:] == [pool.pid]

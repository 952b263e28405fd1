"""NetBox, a large django-rq project with an `rqworker` of its own, set up as the manual says."""

import sys

import pytest

from support import until

pytestmark = [
    pytest.mark.full,
    pytest.mark.timeout(1800),
    pytest.mark.skipif(sys.version_info < (3, 12), reason="NetBox needs Python 3.12"),
]

CONFIGURATION = """
    ALLOWED_HOSTS = ["*"]
    SECRET_KEY = "x" * 50
    DATABASES = {{"default": {database!r}}}
    REDIS = {{"tasks": {{"URL": {url!r}}}, "caching": {{"URL": {url!r}}}}}
    # Or its housekeeping would call the internet.
    CENSUS_REPORTING_ENABLED, RELEASE_CHECK_URL, ISOLATED_DEPLOYMENT = False, None, True
"""
WORKER_API = """
import django_rq, rq
from django.test import Client
from users.models import User

client = Client()
client.force_login(User.objects.create(username="admin", is_superuser=True))
for worker in rq.Worker.all(django_rq.get_connection()):
    for path in ("", f"{worker.name}/"):
        print("status", client.get(f"/api/core/background-workers/{path}").status_code)
"""


def test_its_system_job_runs_and_its_api_shows_the_workers(site, environment, postgres):
    programs = environment("netbox==4.7.*", "psycopg[binary,pool]")
    postgres.query("create database netbox")
    database = postgres.django | {"NAME": "netbox"}
    site.write("conf.py", CONFIGURATION.format(database=database, url=site.server.url))
    site.env |= {"NETBOX_CONFIGURATION": "conf", "NETBOX_ROOT": str(site.path)}
    site.env |= {"DJANGO_SETTINGS_MODULE": "netbox.settings", "PYTHONPATH": str(site.path)}
    assert site.spawn("migrate", program=programs / "netbox").process.wait() == 0

    (site.path / "jobs.py").unlink()
    site.config("'high,default,low': 2\nsettings: {engine: django-rq}")
    site.start(program=programs / "jobpool")

    def system_jobs():
        query = "select status from core_job where name = 'System Housekeeping' order by id"
        return postgres.query(query, "netbox")

    until(lambda: system_jobs() == ["completed", "scheduled"])
    api = site.run("shell", "-c", WORKER_API, program=programs / "netbox").stdout
    assert [line for line in api.splitlines() if line.startswith("status")] == ["status 200"] * 4
    site.run("swap", program=programs / "jobpool")
    assert system_jobs() == ["completed", "scheduled"]

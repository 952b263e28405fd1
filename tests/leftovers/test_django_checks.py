"""A Django project starts as under its own commands."""

import pytest

from support.shop import shops

URLS = """
    import jobs
    jobs.record("urls imported")
    urlpatterns = []
"""

JOBS = """
from django.core import checks

@checks.register
def check(**_):
    broken = [checks.Error("no such bucket", id="shop.E001")] * (SITE / "broken").exists()
    return [checks.Warning("old setting", id="shop.W001"), *broken]

@app.job
def link():
    from django.urls import get_resolver
    record("linked", get_resolver().url_patterns)
"""


@pytest.fixture(autouse=True)
def project(site):
    site.write("settings.py", "SECRET_KEY = 'x'\nROOT_URLCONF = 'urls'\n")
    site.write("urls.py", URLS)
    site.env["DJANGO_SETTINGS_MODULE"] = "settings"


@shops("rq", slow=["native", "fork_per_job", "custom"])
def test_the_urlconf_is_imported_once_in_the_manager(shop, site):
    pool = shop.start(JOBS)
    shop.enqueue("link")
    site.await_event("linked")
    assert [event["pid"] for event in site.events("urls imported")] == [pool.pid]
    assert "(shop.W001) old setting" in site.log()


def test_a_release_whose_checks_fail_is_refused_unless_they_are_silenced(shop, site):
    shop.start(JOBS)
    site.write("broken", "")
    refusal = site.run("swap", status=None)
    assert refusal.returncode
    assert "(shop.E001) no such bucket" in refusal.stderr
    with (site.path / "settings.py").open("a") as settings:
        settings.write("SILENCED_SYSTEM_CHECKS = ['shop.E001']")
    site.run("swap")

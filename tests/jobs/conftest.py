import runpy
from types import SimpleNamespace

import pytest

import jobpool


@pytest.fixture
def app(server):
    """An App in the test's own process."""
    return jobpool.App(redis=server.url, namespace="resque")


@pytest.fixture
def define(site, monkeypatch):
    """Adds code to the site's jobs.py, and returns that module as a producer would have it."""
    for name in ("TEST_SITE", "REDIS_URL"):
        monkeypatch.setenv(name, site.env[name])
    monkeypatch.chdir(site.path)

    def load(code=""):
        site.app(code)
        return SimpleNamespace(**runpy.run_path("jobs.py", run_name="jobs"))

    return load

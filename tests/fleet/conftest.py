import pytest

import jobpool
from jobpool.fleet import Fleet


@pytest.fixture
def fleet(server):
    return Fleet(server.url, "resque")


@pytest.fixture
def app(server):
    """An App in the test's own process, with a plain job and one that has a record."""
    app = jobpool.App(redis=server.url, namespace="resque")
    app.job(name="jobs.note")(lambda *args, **kwargs: None)
    app.job(name="jobs.kept", keep_result=600)(lambda *args, **kwargs: None)
    return app


@pytest.fixture
def note(app):
    return app.jobs["jobs.note"]


@pytest.fixture
def kept(app):
    return app.jobs["jobs.kept"]

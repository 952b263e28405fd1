import pytest

from jobpool import App
from support.dashboard import Visitor


@pytest.fixture
def app(server):
    return App(redis=server.url, namespace="resque")


@pytest.fixture
def ada(app):
    """A user who may change things, at a dashboard that is mounted in Flask."""
    return Visitor.in_flask(app, "ada")


@pytest.fixture
def guest(app):
    return Visitor.in_flask(app, "guest", read_only=True)

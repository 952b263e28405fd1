import functools
import subprocess
import sys

import pytest

from support import RedisServer, Site
from support.postgres import PostgresServer
from support.shop import Shop
from support.web import Web


@pytest.hookimpl(tryfirst=True)  # before `-m` selects
def pytest_collection_modifyitems(items):
    """Of a `matrix` test, leave all cases but the first quick one to `make test-full`."""
    seen = set()
    for item in items:
        if item.get_closest_marker("matrix") and not item.get_closest_marker("full"):
            if item.function in seen:
                item.add_marker("full")
            seen.add(item.function)


@pytest.fixture
def new_server(tmp_path):
    """Makes private Redis servers, not yet started, and ends them after the test."""
    servers = []

    def make(*options, **more):
        servers.append(RedisServer(tmp_path / f"redis-{len(servers)}", *options, **more))
        return servers[-1]

    yield make
    for server in servers:
        server.stop()


@pytest.fixture
def server(new_server):
    return new_server().start()


@pytest.fixture
def new_site(tmp_path, new_server):
    """Makes project folders that use a given server, and ends their processes after the test."""
    sites = []

    def make(server, name="shop", kind=Site):
        sites.append(kind(tmp_path / name, server))
        return sites[-1]

    yield make
    for site in sites:
        site.close()
        print(site.log()[-20_000:])  # shown if the test failed


@pytest.fixture
def site(new_site, server):
    return new_site(server)


@pytest.fixture
def web(site):
    """The site's pools serve HTTP."""
    web = Web()
    site.env["JOBPOOL_HTTP"] = str(web.port)
    return web


@pytest.fixture(scope="session")
def postgres():
    """A private PostgreSQL that tests share, one at a time: give your tables names of their own."""
    server = PostgresServer()
    try:
        yield server.start()
    finally:
        server.stop()


@pytest.fixture
def shop(request, site, installed):
    """Under the native engine, unless `shops` names others."""
    return Shop(site, getattr(request, "param", "native"), installed)


@pytest.fixture(scope="session")
def installed(tmp_path_factory):
    """Installs packages into a folder of their own, and gives the variable that leads to it."""

    @functools.cache
    def install(*arguments):
        folder = tmp_path_factory.mktemp("installed") / "site-packages"
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--target", folder]
        subprocess.run([*pip, *arguments], check=True)
        return {"PYTHONPATH": str(folder)}

    return install

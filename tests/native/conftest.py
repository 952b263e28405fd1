import pytest

from support.proxy import Proxy


@pytest.fixture
def proxy(server):
    with Proxy(server) as proxy:
        yield proxy


@pytest.fixture
def remote(new_site, proxy):
    """A project that reaches the same Redis as `site`, but through the proxy."""
    return new_site(proxy, "remote")

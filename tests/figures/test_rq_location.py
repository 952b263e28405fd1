"""RQ's server as a URL, however the app has made its client. Nothing here connects."""

import pytest
from redis import Redis, Sentinel

from jobpool.engines.rq import connection
from jobpool.engines.rq.location import url_of
from jobpool.queue.client import Client

SENTINELS = Sentinel([("a", 1), ("b", 2)], sentinel_kwargs={"password": "s"})


@pytest.mark.parametrize(
    ("client", "url"),
    [
        (Redis("::1", 7, db=2, password="p/w"), "redis://:p%2Fw@[::1]:7/2"),
        (Redis(unix_socket_path="/a b.sock"), "unix:///a%20b.sock?db=0"),
        (Redis("h", 7, ssl=True), "rediss://h:7/0"),
        (Redis("h", 7, ssl=True, ssl_cert_reqs=None), "rediss://h:7/0?ssl_cert_reqs=none"),
        (SENTINELS.master_for("main"), "redis+sentinel://a:1,b:2/main/0?sentinel_password=s"),
        (connection("redis+sentinel://a:1/main"), "redis+sentinel://a:1/main"),
    ],
)
def test_it_is_a_url_that_a_client_takes(client, url):
    assert Client(url_of(client.connection_pool), "").url == url

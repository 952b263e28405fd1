import json
import urllib.error
import urllib.request

import pytest

from support import free_port


@pytest.fixture
def status(site):
    return lambda: json.loads(site.run("status", "--json").stdout)


@pytest.fixture
def queue(status):
    return lambda name: next(each for each in status()["queues"] if each["name"] == name)


class Web:
    def __init__(self):
        self.port = free_port()
        self._opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def get(self, path):
        try:
            reply = self._opener.open(f"http://127.0.0.1:{self.port}{path}", timeout=20)
        except urllib.error.HTTPError as refusal:
            reply = refusal
        with reply:
            return reply.status, reply.read().decode()


@pytest.fixture
def web(site):
    """The site's pools serve HTTP."""
    web = Web()
    site.env["JOBPOOL_HTTP"] = str(web.port)
    return web

import pytest

from jobpool.queue.client import Client
from jobpool.queue.history import read_job_figures
from jobpool.queue.pools import read_pools
from support import until


class Published:
    """What pools have published on a server."""

    def __init__(self, url):
        self.client = Client(url, "resque")

    def pools(self):
        return read_pools(self.client)

    def pool(self, test=lambda pool: True):
        """The only pool, once it passes the test."""
        return until(lambda: len(pools := self.pools()) == 1 and test(pools[0]) and pools[0])

    def counts(self):
        """Attempts and failures by job name."""
        return {name: (f.attempts, f.failures) for name, f in read_job_figures(self.client).items()}


@pytest.fixture
def published(server):
    return Published(server.url)

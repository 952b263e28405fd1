import os
import shutil
import socket
import subprocess

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from support.waiting import until


def program():
    """TEST_SERVER names another build to test against."""
    names = (os.environ.get("TEST_SERVER"), "redis-server", "valkey-server")
    return next(filter(None, map(shutil.which, filter(None, names))))


def free_port():
    """Left in TIME_WAIT, so that the kernel gives it to no other test while its server is down."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        with socket.create_connection(probe.getsockname()):
            probe.accept()[0].close()
        return probe.getsockname()[1]


class RedisServer:
    """A private server on a free loopback port. `options` are its command-line arguments."""

    def __init__(self, directory, *options, password=None):
        directory.mkdir(parents=True, exist_ok=True)
        self.directory, self.options, self.port = directory, options, free_port()
        if password:
            self.options += ("--requirepass", password)
        self.url = f"redis://127.0.0.1:{self.port}/0"
        self.client = redis.Redis(
            "127.0.0.1", self.port, password=password, protocol=2, retry=Retry(NoBackoff(), 0)
        )
        self.process = None

    def start(self):
        basics = ["--port", str(self.port), "--bind", "127.0.0.1", "--save", ""]
        command = [program(), *basics, "--logfile", "redis.log", *self.options]
        self.process = subprocess.Popen(command, cwd=self.directory)
        until(self._answers)
        return self

    def stop(self):
        """As a crash: only what it has written to disk is kept."""
        self.client.close()
        if self.process:
            self.process.kill()
            self.process.wait()

    def _answers(self):
        assert self.process.poll() is None, (self.directory / "redis.log").read_text()
        try:
            return self.client.ping()
        except redis.ConnectionError:
            return False

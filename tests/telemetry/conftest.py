import gzip
import re
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

RECIPES = Path(__file__).parents[2] / "docs/recipes.md"


@pytest.fixture
def recipe():
    """The Python code under a heading of the recipes."""

    def code(heading):
        section = RECIPES.read_text().partition(f"\n## {heading}\n")[2]
        return re.search(r"```python\n(.*?)```", section, re.DOTALL)[1]

    return code


class Collector(ThreadingHTTPServer):
    """Keeps the bodies that are posted to it."""

    def __init__(self):
        self.bodies = bodies = []

        class Post(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers["Content-Length"]))
                zipped = self.headers["Content-Encoding"] == "gzip"
                bodies.append(gzip.decompress(body) if zipped else body)
                self.send_response_only(200)
                self.send_header("Content-Length", "0")
                self.end_headers()

        super().__init__(("127.0.0.1", 0), Post)


def point_at(site, port):
    foreign = ("SENTRY_", "OTEL_", "PROMETHEUS_")
    site.env = {name: value for name, value in site.env.items() if not name.startswith(foreign)}
    site.env |= {
        "SENTRY_DSN": f"http://key@127.0.0.1:{port}/1",
        "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{port}",
        "OTEL_BSP_SCHEDULE_DELAY": "600000",  # so that only a flush sends spans
        "no_proxy": "127.0.0.1",
    }


@pytest.fixture
def collector(site):
    with Collector() as collector:
        threading.Thread(target=collector.serve_forever, args=(0.02,), daemon=True).start()
        point_at(site, collector.server_port)
        yield collector
        collector.shutdown()


@pytest.fixture
def silent_collector(site):
    """It takes connections, and never answers."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        point_at(site, listener.getsockname()[1])
        yield

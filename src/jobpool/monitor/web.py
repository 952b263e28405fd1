"""/health and /metrics, served by the housekeeper."""

import contextlib
import select
import socket
import threading
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from typing import Any
from urllib.parse import parse_qs, urlsplit

from jobpool.monitor import health, metrics
from jobpool.monitor.description import describe
from jobpool.monitor.memory import Meter
from jobpool.monitor.status import status_of
from jobpool.pool.control import Refused
from jobpool.pool.housekeeper.desk import Desk
from jobpool.pool.messages import Briefing
from jobpool.pool.processes import printable

MOST_CLIENTS = 64
TEXT = "text/plain; charset=utf-8"

Reply = tuple[HTTPStatus, str, bytes]


class Server:
    """The listener is shared with other generations, so this one accepts only in its turn."""

    def __init__(self, desk: Desk, listener: socket.socket) -> None:
        self._desk, self._listener = desk, listener
        self._meter = Meter(budget=0.25)
        self._clients: dict[socket.socket, None] = {}  # oldest first
        self._one_scrape = threading.Lock()  # the housekeeper has heartbeats to send

    def serve(self) -> None:
        """Returns once this generation has left the pool."""
        self._listener.setblocking(False)
        poller = select.poll()
        poller.register(self._listener, select.POLLIN)
        self._desk.wait_for(lambda briefing: _has_turn(briefing) or briefing.leaving)
        while _has_turn(self._desk.briefing):
            if poller.poll(250) and _has_turn(self._desk.briefing):
                with contextlib.suppress(BlockingIOError, ConnectionError):
                    self._admit(self._listener.accept()[0])

    def reply(self, target: str) -> Reply:
        url, generation = urlsplit(target), self._desk.generation
        if url.path not in ("/health", "/metrics"):
            return _text(HTTPStatus.NOT_FOUND, "there are /health, /health?live and /metrics")
        board = generation.board
        live = url.path == "/health" and "live" in parse_qs(url.query, keep_blank_values=True)
        try:
            description = describe(board.run_dir, generation.manager, fresh=not live)
        except Refused as error:
            return _text(HTTPStatus.SERVICE_UNAVAILABLE, str(error))
        if url.path == "/metrics":
            with self._one_scrape:
                page = metrics.render(status_of(description, board, self._meter), board.all_rows())
            return HTTPStatus.OK, metrics.CONTENT_TYPE, page
        if not live and (problems := health.problems(description, board)):
            return _text(HTTPStatus.SERVICE_UNAVAILABLE, *problems)
        return _text(HTTPStatus.OK, "ok")

    def _admit(self, connection: socket.socket) -> None:
        """The oldest clients make room, so those that hang cannot keep a probe out."""
        self._clients[connection] = None
        for oldest in list(self._clients)[:-MOST_CLIENTS]:
            with contextlib.suppress(OSError):
                oldest.shutdown(socket.SHUT_RDWR)
        # No daemon thread: a housekeeper that leaves in a swap should finish its answers.
        threading.Thread(target=self._attend, args=(connection,), daemon=False).start()

    def _attend(self, connection: socket.socket) -> None:
        try:
            with connection, contextlib.suppress(OSError, ValueError):  # gone, or not a URL
                _Exchange(connection, ("", 0), self)  # type: ignore[arg-type]
        finally:
            del self._clients[connection]


class _Exchange(BaseHTTPRequestHandler):
    server: Any
    timeout = 10

    def do_HEAD(self) -> bytes:
        status, content_type, body = self.server.reply(self.path)
        self.send_response_only(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("X-Content-Type-Options", "nosniff")
        self.end_headers()
        return bytes(body)

    def do_GET(self) -> None:
        self.wfile.write(self.do_HEAD())

    def log_message(self, format: str, *args: Any) -> None:
        """Probes would drown the pool's log."""


def _has_turn(briefing: Briefing) -> bool:
    return briefing.current or briefing.first_start


def _text(status: HTTPStatus, *lines: str) -> Reply:
    return status, TEXT, "".join(f"{printable(line)}\n" for line in lines).encode()

"""/health and /metrics, served by the housekeeper."""

import contextlib
import select
import socket
import threading
import time
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from typing import Any
from urllib.parse import parse_qs, urlsplit

from jobpool.monitor import health, metrics
from jobpool.monitor.health import describe
from jobpool.monitor.memory import Meter
from jobpool.monitor.status import status_of
from jobpool.pool.control import Description, Refused
from jobpool.pool.engine import Context, ManagerState
from jobpool.pool.generation import Generation
from jobpool.pool.housekeeper.figures import Collector
from jobpool.pool.processes import printable

MOST_CLIENTS = 64  # each has a thread
MOST_SCRAPES = 48  # of those, so that probes always find room
FEW_SLOW_CLIENTS = 8
TEXT = "text/plain; charset=utf-8"

Reply = tuple[HTTPStatus, str, bytes]


class Server:
    """Accepts requests in this generation's turn: the listener is shared with the others."""

    def __init__(
        self, generation: Generation, context: Context, listener: socket.socket, figures: Collector
    ) -> None:
        self._generation, self._context, self._listener = generation, context, listener
        self._meter, self._figures = Meter(budget=0.25), figures
        self._threads = threading.Semaphore(MOST_CLIENTS)
        self._slow: dict[socket.socket, None] = {}  # clients that are waited for, oldest first
        self._scrapes = threading.Semaphore(MOST_SCRAPES)
        self._page, self._page_begun = b"", 0.0
        self._one_scrape = threading.Lock()  # the housekeeper has heartbeats to send

    def serve(self) -> None:
        """Returns once this generation has left the pool."""
        self._listener.setblocking(False)
        poller = select.poll()
        poller.register(self._listener, select.POLLIN)
        self._context.wait_for(lambda state: _has_turn(state) or state.leaving)
        while _has_turn(self._context.state):
            if poller.poll(250) and _has_turn(self._context.state):
                with contextlib.suppress(BlockingIOError, ConnectionError):
                    self._admit(self._listener.accept()[0])

    def reply(self, connection: socket.socket, target: str) -> Reply:
        url = urlsplit(target)
        self._slow.pop(connection, None)
        try:
            if url.path == "/metrics":
                return self._metrics()
            if url.path == "/health":
                return self._health(live="live" in parse_qs(url.query, keep_blank_values=True))
            return _text(HTTPStatus.NOT_FOUND, "there are /health, /health?live and /metrics")
        except Refused as error:
            return _text(HTTPStatus.SERVICE_UNAVAILABLE, str(error))
        finally:
            self._slow[connection] = None  # it has yet to read the reply

    def _health(self, *, live: bool) -> Reply:
        description = self._describe(fresh=not live)
        if not live and (problems := health.problems(description, self._generation.board)):
            return _text(HTTPStatus.SERVICE_UNAVAILABLE, *problems)
        return _text(HTTPStatus.OK, "ok")

    def _metrics(self) -> Reply:
        """All who have asked before a page is begun share that page."""
        asked, board = time.monotonic(), self._generation.board
        if not self._scrapes.acquire(blocking=False):
            raise Refused("too many requests for /metrics at once")
        try:
            with self._one_scrape:
                if self._page_begun < asked:
                    begun = time.monotonic()
                    status = status_of(self._describe(fresh=True), board, self._meter)
                    page = metrics.render(status, board.all_rows(), self._figures.totals())
                    self._page, self._page_begun = page, begun
                return HTTPStatus.OK, metrics.CONTENT_TYPE, self._page
        finally:
            self._scrapes.release()

    def _describe(self, *, fresh: bool) -> Description:
        generation = self._generation
        if path := generation.board.deleted_file(serving=self._context.state.current):
            raise Refused(f"{path} was deleted from the run directory")
        return describe(generation.board.run_dir, generation.manager, fresh=fresh)

    def _admit(self, connection: socket.socket) -> None:
        """Wait for a thread. The oldest slow client makes room, so it cannot keep a probe out."""
        timeout = 0.0
        while not self._threads.acquire(timeout=timeout):
            timeout, slow = 0.05, list(self._slow)
            if len(slow) > FEW_SLOW_CLIENTS:  # else the oldest may have only just connected
                self._slow.pop(slow[0], None)
                with contextlib.suppress(OSError):
                    slow[0].shutdown(socket.SHUT_RDWR)
        self._slow[connection] = None
        try:
            # No daemon thread: a housekeeper that leaves in a swap should finish its answers.
            threading.Thread(target=self._attend, args=(connection,), daemon=False).start()
        except RuntimeError:
            self._dismiss(connection)
            raise

    def _attend(self, connection: socket.socket) -> None:
        try:
            with contextlib.suppress(OSError, ValueError):  # gone, or not a URL
                _Exchange(connection, ("", 0), self)  # type: ignore[arg-type]
        finally:
            self._dismiss(connection)

    def _dismiss(self, connection: socket.socket) -> None:
        self._slow.pop(connection, None)
        connection.close()
        self._threads.release()


class _Exchange(BaseHTTPRequestHandler):
    """One request and its reply."""

    server: Any
    timeout = 10

    def do_HEAD(self) -> bytes:
        status, content_type, body = self.server.reply(self.connection, self.path)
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


def _has_turn(state: ManagerState) -> bool:
    return state.current or state.first_start


def _text(status: HTTPStatus, *lines: str) -> Reply:
    return status, TEXT, "".join(f"{printable(line)}\n" for line in lines).encode()

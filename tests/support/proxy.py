"""A TCP proxy in front of a test's Redis, for the faults of a network."""

import contextlib
import selectors
import socket
import threading
from collections import namedtuple

Trap = namedtuple("Trap", "kind marker silently")


class Proxy:
    """Pass it to `new_site` in place of its server. `client` still goes to the server directly."""

    def __init__(self, server):
        self.server, self.client = server, server.client
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self.url = f"redis://127.0.0.1:{self.port}/0"
        self.lost = []  # the markers of what it has dropped
        self.rewrite = lambda data: data
        self._traps = []
        self._clients, self._silenced = set(), set()
        self._connected, self._closed = True, False
        self._lock = threading.Lock()
        self._acceptor = threading.Thread(target=self._accept, daemon=True)
        self._acceptor.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.disconnect()
        self._closed = True
        self._acceptor.join()

    def lose_request(self, marker):
        """Drop the next request that holds these bytes, and hang up on its sender."""
        self._traps.append(Trap("request", marker, False))

    def lose_reply(self, marker, *, silently=False):
        """The same for a reply. If `silently`, the connection stays open and says no more."""
        self._traps.append(Trap("reply", marker, silently))

    def cut(self):
        """Hang up on every connection. New ones work."""
        with self._lock:
            for near in self._clients:
                _hang_up(near)

    def silence(self):
        """Have every connection stay open and carry nothing more. New ones work."""
        with self._lock:
            self._silenced |= self._clients

    def disconnect(self):
        """Hang up on every connection, and on each new one until `reconnect`."""
        self._connected = False
        self.cut()

    def reconnect(self):
        self._connected = True

    def _accept(self):
        with self._listener:
            self._listener.settimeout(0.05)
            while not self._closed:
                with contextlib.suppress(TimeoutError):
                    near, _ = self._listener.accept()
                    threading.Thread(target=self._serve, args=(near,), daemon=True).start()

    def _serve(self, near):
        with near, socket.socket() as far:
            with self._lock:
                self._clients.add(near)
            with contextlib.suppress(OSError):
                if self._connected:
                    far.connect(("127.0.0.1", self.server.port))
                    self._relay(near, far)
            with self._lock:
                self._clients.remove(near)

    def _relay(self, near, far):
        with selectors.DefaultSelector() as selector:
            for source, sink, kind in ((near, far, "request"), (far, near, "reply")):
                source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                selector.register(source, selectors.EVENT_READ, (sink, kind))
            while True:
                for key, _ in selector.select():
                    (sink, kind), data = key.data, key.fileobj.recv(1 << 16)
                    if data and near in self._silenced:
                        continue
                    trap = self._spring(kind, data)
                    while trap and trap.silently and near.recv(1 << 16):
                        pass
                    if trap or not data:
                        return
                    sink.sendall(self.rewrite(data))

    def _spring(self, kind, data):
        with self._lock:
            for trap in self._traps:
                if trap.kind == kind and trap.marker in data:
                    self._traps.remove(trap)
                    self.lost.append(trap.marker)
                    return trap
        return None


def _hang_up(end):
    with contextlib.suppress(OSError):
        end.shutdown(socket.SHUT_RDWR)  # its own thread closes it, lest the number be reused

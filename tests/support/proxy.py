"""A TCP proxy in front of a test's Redis, for the faults of a network."""

import contextlib
import socket
import threading


class Proxy:
    """Pass it to `new_site` in place of its server. `client` still goes to the server directly."""

    def __init__(self, server):
        self.server, self.client = server, server.client
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self.url = f"redis://127.0.0.1:{self.port}/0"
        self.lost = []  # the markers of what it has dropped
        self._traps = {"request": [], "reply": []}
        self._sockets = set()
        self._connected = True
        self._lock = threading.Lock()
        threading.Thread(target=self._accept, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.disconnect()
        _hang_up(self._listener)

    def lose_request(self, marker):
        """Drop the next request that holds these bytes, and hang up on its sender."""
        self._traps["request"].append(marker)

    def lose_reply(self, marker, *, silently=False):
        """The same for a reply. If `silently`, the connection stays open and says no more."""
        self._traps["reply"].append(_Silent(marker) if silently else marker)

    def cut(self):
        """Hang up on every connection. New ones work."""
        with self._lock:
            sockets, self._sockets = self._sockets, set()
        _hang_up(*sockets)

    def disconnect(self):
        """Hang up on every connection, and on each new one until `reconnect`."""
        self._connected = False
        self.cut()

    def reconnect(self):
        self._connected = True

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                self._join(self._listener.accept()[0])

    def _join(self, near):
        far = socket.socket()
        with self._lock:
            if not self._connected or far.connect_ex(("127.0.0.1", self.server.port)):
                _hang_up(near, far)
                return
            self._sockets |= {near, far}
        for source, sink, kind in ((near, far, "request"), (far, near, "reply")):
            source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            threading.Thread(target=self._relay, args=(source, sink, kind), daemon=True).start()

    def _relay(self, source, sink, kind):
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 16):
                if (trap := self._spring(kind, data)) is not None:
                    while isinstance(trap, _Silent) and source.recv(1 << 16):
                        pass
                    break
                sink.sendall(data)
        _hang_up(source, sink)

    def _spring(self, kind, data):
        with self._lock:
            for marker in self._traps[kind]:
                if marker in data:
                    self._traps[kind].remove(marker)
                    self.lost.append(marker)
                    return marker
        return None


class _Silent(bytes):
    pass


def _hang_up(*sockets):
    for end in sockets:
        with contextlib.suppress(OSError):
            end.shutdown(socket.SHUT_RDWR)  # which, unlike close, wakes a thread that reads it
        end.close()

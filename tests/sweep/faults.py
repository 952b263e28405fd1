"""A proxy that names the requests that pass, and fails a chosen one."""

import contextlib
import socket
import threading
from collections import Counter
from dataclasses import dataclass

import hiredis

from support.proxy import Proxy, Trap

LATE = "delivered late"  # its sender is cut off at once, and Redis gets it during a later job
WAYS = ("request lost", "reply lost", "connection refused", "out of memory", "read-only", LATE)
OUTAGE = 0.1  # long enough to fail what a client tries next, too


@dataclass
class Fault:
    way: str
    request: str
    skip: int  # so many of the same name pass first

    @property
    def side(self):
        return "reply" if self.way == "reply lost" else "request"


class FaultyProxy(Proxy):
    def __init__(self, server):
        super().__init__(server)
        self.seen = Counter()  # by side and name
        self.fault = None  # until it has struck
        self._outage = None
        self._late = None  # a connection to Redis, and what is yet to be sent on it
        self._mine = threading.local()  # each connection has a thread
        self._silent_master = socket.create_server(("127.0.0.1", 0))

    def __exit__(self, *error):
        self.await_end_of_outage()
        self._silent_master.close()
        super().__exit__(*error)

    def await_end_of_outage(self):
        with self._lock:
            outage = self._outage
        if outage:
            outage.join()

    @contextlib.contextmanager
    def sparing(self):
        """Have no fault begin or last meanwhile. Requests through the proxy wait."""
        with self._lock:
            if self._outage:
                self._outage.join()
            yield

    def deliver_late_request(self):
        far, data = self._late
        with far, contextlib.suppress(TimeoutError):  # a blocking command has no reply yet
            far.sendall(data)
            far.settimeout(OUTAGE)
            far.recv(1 << 16)

    def _relay(self, near, far):
        self._mine.far = far
        super()._relay(near, far)

    def _spring(self, kind, data):
        if not (name := self._name(kind, data)):
            return None
        with self._lock:
            self.seen[kind, name] += 1
            fault = self.fault
            if not fault or (fault.side, fault.request) != (kind, name):
                return None
            if fault.skip:
                fault.skip -= 1
                return None
            if fault.way == LATE:
                self._late = self._mine.far.dup(), data
            self.fault = None
            return self._strike(fault.way)

    def _name(self, kind, data):
        """What is sent at once, such as a transaction, is one request, and names its reply."""
        mine = vars(self._mine)
        if kind == "reply":
            return mine.pop("asked", None)
        reader = mine.setdefault("reader", hiredis.Reader())
        reader.feed(data)
        mine["asked"] = " ".join(map(_describe, iter(reader.gets, False)))
        return mine["asked"]

    def _strike(self, way):
        """Returns what makes the relay hang up, if it should."""
        server = self.client
        if way == "out of memory":
            server.config_set("maxmemory", 1)
            self._end_soon(lambda: server.config_set("maxmemory", 0))
        elif way == "read-only":
            server.replicaof(*self._silent_master.getsockname())
            self._end_soon(lambda: server.replicaof("NO", "ONE"))
        else:
            if way == "connection refused":
                self._connected = False
                for client in self._clients:
                    with contextlib.suppress(OSError):
                        client.shutdown(socket.SHUT_RDWR)
                self._end_soon(self.reconnect)
            return Trap("request", b"", silently=False)
        return None

    def _end_soon(self, end):
        self._outage = threading.Timer(OUTAGE, end)
        self._outage.start()


def _describe(command):
    """Its name, and the script or the kind of key, which are the same for every job."""
    name, *arguments = (word.decode(errors="replace") for word in command[:2])
    return f"{name}({':'.join(arguments[0].split(':')[:2])[:16]})" if arguments else name

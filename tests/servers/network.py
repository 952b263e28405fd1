"""What may lie between a client and its server: a slow link, or a load balancer."""

import contextlib
import select
import socket
import socketserver
import struct
import threading
import time


class Network(socketserver.ThreadingTCPServer):
    """Relays to a test's server, at `rate` bytes a second if that is given."""

    daemon_threads = True

    def __init__(self, server, rate=None):
        super().__init__(("127.0.0.1", 0), Relay)
        self.target, self.rate, self.client = server.port, rate, server.client
        self.url = f"redis://127.0.0.1:{self.server_address[1]}/0"
        self.relays = []
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def cut(self, how):
        """Drop the open connections: "fin" says so now, "reset" on next use, "silence" never."""
        for relay in self.relays:
            relay.cut = how
            if how == "fin":
                relay.request.shutdown(socket.SHUT_WR)


class Relay(socketserver.BaseRequestHandler):
    cut = None

    def handle(self):
        near, network = self.request, self.server
        network.relays.append(self)
        far = socket.create_connection(("127.0.0.1", network.target))
        with far, contextlib.suppress(OSError):
            while True:
                source = select.select([near, far], [], [])[0][0]
                if not (data := source.recv(1 << 16)):
                    return
                if self.cut == "reset":
                    near.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                    near.close()
                    return
                if not self.cut:
                    time.sleep(len(data) / network.rate if network.rate else 0)
                    (far if source is near else near).sendall(data)

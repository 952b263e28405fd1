"""`python -m bench.proxy PORT SECONDS` adds a delay to each round trip to a local port.

It prints the port that it listens on. Threads, since asyncio's timers round to a millisecond.
"""

import socket
import sys
import time
from contextlib import suppress
from queue import SimpleQueue
from threading import Thread


def relay(source: socket.socket, target: socket.socket, delay: float) -> None:
    """Delay each chunk from when it arrived, as a wire does, so that delays do not add up."""
    target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    wire: SimpleQueue[tuple[float, bytes]] = SimpleQueue()

    def deliver() -> None:
        with suppress(OSError):
            for due, chunk in iter(wire.get, (0, b"")):
                time.sleep(max(0, due - time.monotonic()))
                target.sendall(chunk)
            target.shutdown(socket.SHUT_WR)

    Thread(target=deliver).start()
    with suppress(OSError):
        while chunk := source.recv(1 << 16):
            wire.put((time.monotonic() + delay, chunk))
    wire.put((0, b""))


def serve(port: int, delay: float) -> None:
    listener = socket.create_server(("127.0.0.1", 0))
    print(listener.getsockname()[1], flush=True)
    while True:
        client, _ = listener.accept()
        server = socket.create_connection(("127.0.0.1", port))
        Thread(target=relay, args=(client, server, delay)).start()
        Thread(target=relay, args=(server, client, 0)).start()


if __name__ == "__main__":
    serve(int(sys.argv[1]), float(sys.argv[2]))

"""Writing to standard output and error without depending on whoever reads them.

What a reader has no room for is kept in a backlog. Past that, a worker waits while the reader
moves, so that a slow one loses nothing; once it has stopped, lines are dropped and counted.
"""

import _socket  # not the class in `socket`, which gevent replaces
import contextlib
import fcntl
import mmap
import os
import select
import signal
import socket
import stat
import sys
import tempfile
import termios
import threading
import time
from collections import deque
from collections.abc import Iterator
from typing import IO

BACKLOG = 256 * 1024  # bytes, in each process
STOPPED_AFTER = 2.0  # a reader that has taken nothing for so long is not waited for
POLL = 0.05
COUNTERS = 4096
COUNTS_SIZE = 8 + 8 * COUNTERS


class StandardStream:
    """A standard stream. Made before the first fork, for all processes share its counts."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        self.count_in(memoryview(mmap.mmap(-1, COUNTS_SIZE)))
        self._reset()
        os.register_at_fork(after_in_child=self._reset)

    def count_in(self, shared: memoryview) -> None:
        self._stuck_since = shared[:8].cast("d")
        self._dropped = shared[8:].cast("q")  # by process id, so that counting needs no lock

    def _reset(self) -> None:
        self.may_wait = False  # for a slow reader; only workers do
        self.may_use_thread = False  # to write the backlog; the manager calls `drain` instead
        self._backlog: deque[bytes] = deque()
        self._size = self._unread = 0
        self._lock = threading.RLock()
        self._has_thread = self._broken = False

    @property
    def dropped(self) -> int:
        """Lines that any of the generation's processes has dropped."""
        return sum(self._dropped)

    @property
    def stopped(self) -> bool:
        """Whether the reader has stopped reading."""
        return bool(0 < self._stuck_since[0] < time.monotonic() - STOPPED_AFTER)

    @property
    def flows(self) -> bool:
        """Whether a line would get through at once."""
        return not self._broken and _is_writable(self.descriptor, 0)

    def write(self, line: bytes) -> None:
        with self._lock:
            self.drain()
            if self.may_wait:
                self._wait_until(BACKLOG)
            if self._size > BACKLOG:
                self._count_dropped(1)
                return
            self._backlog.append(line)
            self._size += len(line)
            if not self.drain() and self.may_use_thread and not self._has_thread:
                self._start_thread()

    def drain(self) -> bool:
        """Write as much of the backlog as goes at once. Returns whether that was all."""
        with self._lock:
            backlog = self._backlog
            while backlog:
                try:
                    written, self._broken = write_some(self.descriptor, backlog[0]), False
                except OSError:  # the reader has gone, or the disk is full
                    written, self._broken = len(backlog[0]), True
                    self._count_dropped(1)
                if not written:
                    self._note_no_room()
                    return False
                self._size, self._stuck_since[0] = self._size - written, 0.0
                if rest := backlog.popleft()[written:]:
                    backlog.appendleft(rest)
            return True

    def finish(self) -> None:
        """Before an exit: write the backlog if the reader moves, or else count it as dropped."""
        with self._lock:
            self.drain()
            self._wait_until(0)
            self._count_dropped(len(self._backlog))
            self._backlog.clear()
            self._size = 0

    @contextlib.contextmanager
    def catching_flushes(self) -> Iterator[None]:
        """Take what the block writes to the descriptor, which Python's streams would wait with."""
        with contextlib.ExitStack() as afterwards:
            with contextlib.suppress(OSError):
                if self._could_block():
                    caught = afterwards.enter_context(tempfile.TemporaryFile())
                    afterwards.callback(self._write_file, caught)
                    real = os.dup(self.descriptor)
                    afterwards.callback(os.close, real)
                    afterwards.callback(os.dup2, real, self.descriptor)
                    os.dup2(caught.fileno(), self.descriptor)
            yield

    def _write_file(self, file: IO[bytes]) -> None:
        file.seek(0)
        for line in file:
            self.write(line)

    def _could_block(self) -> bool:
        is_pipe = stat.S_ISFIFO(os.fstat(self.descriptor).st_mode)
        return not _is_writable(self.descriptor, 0) or (is_pipe and _unread(self.descriptor) > 0)

    def _wait_until(self, size: int) -> None:
        while self._size > size and not self.stopped:
            _is_writable(self.descriptor, POLL)
            self.drain()

    def _note_no_room(self) -> None:
        """A pipe makes room a page at a time, so a slow reader shows only in what is unread."""
        before, self._unread = self._unread, _unread(self.descriptor)
        if self._unread < before or not self._stuck_since[0]:
            self._stuck_since[0] = time.monotonic()

    def _count_dropped(self, lines: int) -> None:
        if lines:
            self._dropped[os.getpid() % COUNTERS] += lines

    def _start_thread(self) -> None:
        """It takes no signal, for those must interrupt the main thread's waits."""
        before = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        try:
            with contextlib.suppress(RuntimeError):  # then the next line tries again
                threading.Thread(
                    target=self._keep_draining, name="jobpool-log", daemon=True
                ).start()
                self._has_thread = True
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, before)

    def _keep_draining(self) -> None:
        while True:
            _is_writable(self.descriptor, 0.5)
            with self._lock:
                if self.drain():
                    self._has_thread = False
                    return


def share_counts(descriptor: int) -> None:
    """Keep the streams' counts in this file, for processes that do not inherit memory."""
    os.ftruncate(descriptor, 2 * COUNTS_SIZE)
    shared = memoryview(mmap.mmap(descriptor, 0))
    stdout.count_in(shared[:COUNTS_SIZE])
    stderr.count_in(shared[COUNTS_SIZE:])


def write_some(descriptor: int, data: bytes) -> int:
    """Write what fits without waiting, and return its length.

    O_NONBLOCK on the descriptor itself would also hold for the jobs and the parent that share it.
    """
    mode = os.fstat(descriptor).st_mode
    if stat.S_ISREG(mode):
        return os.write(descriptor, data)
    with contextlib.suppress(BlockingIOError):
        if stat.S_ISSOCK(mode):
            return _send(descriptor, data)
        if (own := _open_again(descriptor)) is not None:
            try:
                return os.write(own, data)
            finally:
                os.close(own)
        if _is_writable(descriptor, 0):
            return os.write(descriptor, data[: select.PIPE_BUF])
    return 0


def _send(descriptor: int, data: bytes) -> int:
    # Told that it is non-blocking already, Python leaves it alone whatever the default timeout.
    kind = socket.SOCK_STREAM | getattr(socket, "SOCK_NONBLOCK", 0)
    borrowed = _socket.socket(socket.AF_UNIX, kind, 0, descriptor)
    try:
        return borrowed.send(data, socket.MSG_DONTWAIT)
    finally:
        borrowed.detach()


def _open_again(descriptor: int) -> int | None:
    """The same pipe or terminal with flags of its own, which Linux gives to the pipe's owner."""
    try:
        return os.open(f"/proc/self/fd/{descriptor}", os.O_WRONLY | os.O_NONBLOCK | os.O_NOCTTY)
    except OSError:
        return None


def _is_writable(descriptor: int, timeout: float) -> bool:
    poller = select.poll()
    poller.register(descriptor, select.POLLOUT)
    return bool(poller.poll(timeout * 1000))


def _unread(descriptor: int) -> int:
    try:
        return int.from_bytes(fcntl.ioctl(descriptor, termios.FIONREAD, bytes(4)), sys.byteorder)
    except OSError:
        return 0


stdout, stderr = STREAMS = StandardStream(1), StandardStream(2)

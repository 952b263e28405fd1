"""`jobpool top`: the status, drawn again and again until a key or the pool ends it."""

import contextlib
import os
import select
import signal
import sys
import termios
import time
import tty
from collections.abc import Callable, Iterator

from rich.console import Console
from rich.live import Live

from jobpool.monitor.screen import History, screen
from jobpool.monitor.status import Status


def watch(observe: Callable[[], Status], interval: float) -> None:
    console, history = Console(), History()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the terminal is restored
    with (
        contextlib.suppress(KeyboardInterrupt),
        _single_keys() as keyboard,
        Live(console=console, screen=True, auto_refresh=False) as live,
    ):
        while True:
            due = time.monotonic() + interval
            history.add(status := observe(), time.monotonic())
            drawn = screen(status, history, *console.size, ascii_only=console.options.ascii_only)
            live.update(drawn, refresh=True)
            while select.select([keyboard], [], [], max(due - time.monotonic(), 0))[0]:
                if os.read(keyboard, 1) in (b"q", b"Q", b""):
                    return


@contextlib.contextmanager
def _single_keys() -> Iterator[int]:
    keyboard = sys.stdin.fileno()
    before = termios.tcgetattr(keyboard)
    try:
        tty.setcbreak(keyboard)
        yield keyboard
    finally:
        termios.tcsetattr(keyboard, termios.TCSADRAIN, before)

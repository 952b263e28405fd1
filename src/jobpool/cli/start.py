"""Starting a pool: the one place where the daemon and the monitor are put together."""

import contextlib
import os
import signal
import sys
from collections.abc import Iterator
from typing import Any

from jobpool.daemon.launch import Monitoring, launch
from jobpool.daemon.options import Options
from jobpool.monitor.services import SERVICES, inform
from jobpool.pool.control import Refused
from jobpool.pool.processes import SIGNALS
from jobpool.queue.app import App


def start(app: App | None, options: dict[str, Any]) -> str | None:
    return launch(Options(**options), Monitoring(SERVICES, inform), app)


def run(app: App | str | None = None, **options: Any) -> None:
    """Run a pool from a script, in its main thread, until the pool ends.

    `app` is an App or what `--app` takes. The options are the command line's, as in
    `run(app, config="pool.yml", daemon=True, term="immediate")`. A failure raises SystemExit.
    `jobpool swap` runs the script again; once it has, this call ends the process with the pool.
    """
    options = {k: os.fspath(v) if isinstance(v, os.PathLike) else v for k, v in options.items()}
    if isinstance(app, str):
        app, options["app"] = None, app
    try:
        with _signals_given_back():
            start(app, options)
    except Refused as error:
        print(f"jobpool: {error}", file=sys.stderr)
        raise SystemExit(error.status) from None


@contextlib.contextmanager
def _signals_given_back() -> Iterator[None]:
    handlers = {n: signal.getsignal(n) for n in (*SIGNALS, signal.SIGCHLD, signal.SIGALRM)}
    blocked = signal.pthread_sigmask(signal.SIG_BLOCK, ())
    try:
        yield
    finally:
        signal.set_wakeup_fd(-1)
        for number, handler in handlers.items():
            signal.signal(number, handler or signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, blocked)

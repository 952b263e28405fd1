"""Starting a pool: the one place where the daemon and the monitor are put together."""

import contextlib
import os
import signal
import sys
from collections.abc import Iterator
from functools import partial
from typing import Any, get_args

from jobpool import __version__
from jobpool.daemon.options import SHARED_VARIABLES, LogFormat, Options
from jobpool.daemon.start import Monitoring, start
from jobpool.monitor.services import services, show_status
from jobpool.pool.control import Refused
from jobpool.pool.generation import TermMode
from jobpool.pool.processes import SIGNALS
from jobpool.pool.titles import getproctitle, setproctitle
from jobpool.queue.app import App


def run_pool(app: App | None, options: dict[str, Any]) -> str | None:
    monitoring = Monitoring(partial(services, version=__version__), show_status)
    return start(Options(**options), monitoring, app)


def run(app: App | str | None = None, **options: Any) -> None:
    """Run a pool from a script, in its main thread, until the pool ends.

    `app` is an App or what `--app` takes. The options are the command line's, as in
    `run(app, config="pool.yml", daemon=True, term="immediate")`. A failure raises SystemExit.
    `jobpool swap` runs the script again; once it has, this call ends the process with the pool.
    `stdout` and `stderr` redirect the script's own streams for good.
    """
    options = {k: os.fspath(v) if isinstance(v, os.PathLike) else v for k, v in options.items()}
    if isinstance(app, str):
        app, options["app"] = None, app
    try:
        _check_choices(options)
        with _signals_given_back(), _title_and_variables_given_back():
            run_pool(app, options)
    except Refused as error:
        print(f"jobpool: {error}", file=sys.stderr)
        raise SystemExit(error.status) from None


def _check_choices(options: dict[str, Any]) -> None:
    for name, choices in (("term", get_args(TermMode)), ("log_format", get_args(LogFormat))):
        if name in options and options[name] not in choices:
            raise Refused(f"{name} must be one of {', '.join(choices)}", status=2)


@contextlib.contextmanager
def _title_and_variables_given_back() -> Iterator[None]:
    """Or the script's next pool, and its producers, would get this one's config and Redis."""
    title, before = getproctitle(), {name: os.environ.get(name) for name in SHARED_VARIABLES}
    try:
        yield
    finally:
        setproctitle(title)
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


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

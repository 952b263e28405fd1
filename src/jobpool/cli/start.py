"""Starting a pool: the one place where the daemon and the monitor are put together."""

import os
from typing import Any

from jobpool.daemon.launch import Monitoring, launch
from jobpool.daemon.options import Options
from jobpool.monitor.services import SERVICES, inform
from jobpool.pool.control import Refused
from jobpool.queue.app import App


def start(app: App | None, options: dict[str, Any]) -> str | None:
    return launch(Options(**options), Monitoring(SERVICES, inform), app)


def run(app: App | str | None = None, **options: Any) -> None:
    """Run a pool from a script, in its main thread, until the pool ends.

    `app` is an App or what `--app` takes. The options are the command line's, as in
    `run(app, config="pool.yml", daemon=True, term="immediate")`. A failure raises SystemExit.
    """
    options = {k: os.fspath(v) if isinstance(v, os.PathLike) else v for k, v in options.items()}
    try:
        if isinstance(app, str):
            start(None, options | {"app": app})
        else:
            start(app, options)
    except Refused as error:
        raise SystemExit(f"jobpool: {error}") from None

"""The app's config loader, in a process of its own so that it can stall nothing else."""

import os
import signal
import threading
import time
import traceback

from jobpool.config import ConfigError, parse_counts
from jobpool.pool.generation import Generation, LoadedCounts
from jobpool.pool.log import reopen_logs
from jobpool.pool.processes import handle_signals, leave, set_title


def ask_loader(generation: Generation, environment: str | None, *, reset: bool) -> None:
    set_title("jobpool-loader", generation.appname)
    handle_signals({signal.SIGHUP: reopen_logs})
    generation.close_http()
    threading.Thread(target=_leave_with_manager, args=(generation,), daemon=True).start()
    application = generation.with_app().application
    assert application.loader
    loader, period = application.loader
    while True:
        try:
            if reset and hasattr(loader, "reset"):
                loader.reset()
            reset = False
            answer = LoadedCounts(parse_counts(loader(environment)))
        except ConfigError as error:
            answer = LoadedCounts(None, str(error))
        except Exception:
            answer = LoadedCounts(None, traceback.format_exc())
        generation.to_manager.post(answer)
        time.sleep(period)


def _leave_with_manager(generation: Generation) -> None:
    os.read(generation.manager_pipe.descriptor, 1)
    leave(0)

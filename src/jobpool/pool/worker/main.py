"""A worker from its fork to its exit."""

import faulthandler
import os
import secrets
import signal
import traceback

from jobpool.config import Config
from jobpool.pool import output, stack_dump
from jobpool.pool.engine import Dismissed, Shutdown
from jobpool.pool.exit_handlers import end_manager
from jobpool.pool.generation import Generation
from jobpool.pool.log import log
from jobpool.pool.processes import DUMP_STACK, SIGNALS, WAKE, leave
from jobpool.pool.scoreboard import WORKER
from jobpool.pool.worker import leftovers, subprocesses
from jobpool.pool.worker.worker import WorkerProcess
from jobpool.pool.worker_state import Row, State, Trouble


def main(generation: Generation, row: Row, token: bytes, config: Config) -> None:
    """Run the worker that `row` was prepared for. `jobpool stacks` hides the frames above this."""
    if not generation.board.take(row, WORKER) or not row.used or row.token != token:
        return  # the manager died within the fork, and the row has been settled
    row.pid = os.getpid()
    if sum(each.pid == row.pid for each in generation.board.rows()) > 1:
        row.token = secrets.token_hex(4).encode()  # a dead worker of this name is not yet recovered
    generation.close_http()
    output.stdout.may_wait = True  # a slow log slows the jobs, and loses no line
    worker = WorkerProcess(generation, row, config)
    worker.show("Starting")
    _record_stacks(worker)
    worker.take_signals()
    os.register_at_fork(after_in_child=_default_signals)

    status = 0
    try:
        os.nice(worker.settings.nice)  # first: on Linux it reaches no thread that runs already
        worker.generation = generation = generation.with_app()
        leftovers.watch(worker.jobs, worker.notes, config.settings.app)
        worker.run_fork_hooks()
        signal.raise_signal(WAKE)  # for one that came before there was a handler
        generation.application.engines[worker.settings.engine].work(worker)
    except (Dismissed, Shutdown):
        pass
    except BaseException:
        if row.trouble != Trouble.STORE_UNUSABLE:  # which has its cause already
            worker.report(Trouble.FAILED, traceback.format_exc())
        status = 1
    _depart(worker)
    if generation.spawner:  # then the app's `atexit` handlers are this process's own
        end_manager(status)
    leave(status)


def _default_signals() -> None:
    """A job's own forks, such as multiprocessing's, must not take TERM for an order to us."""
    signal.set_wakeup_fd(-1)
    for number in {*SIGNALS, WAKE} - {DUMP_STACK}:
        signal.signal(number, signal.SIG_DFL)


def _record_stacks(worker: WorkerProcess) -> None:
    path = worker.generation.board.run_dir.stack(worker.row.index)
    dump = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND, 0o600)
    signal.signal(DUMP_STACK, signal.SIG_DFL)
    faulthandler.register(DUMP_STACK, dump, all_threads=True)
    stack_dump.write_crashes_to(dump)


def _depart(worker: WorkerProcess) -> None:
    row = worker.row
    if not row.running:
        worker.slots.release()  # now, for the hooks and the exit of a large app take a while
    row.state = State.LEAVING
    row.give_up_within(row.cleanup_timeout)  # bounds a hook that hangs
    worker.generation.to_manager.post()  # nor does its replacement wait for the hooks
    try:
        worker.generation.application.run_hooks("before_exit", worker)
    except Exception:
        log.exception("a before_exit hook failed")
    subprocesses.end_all(worker.adopted)  # after the hooks, which may end them in good order

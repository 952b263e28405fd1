"""A worker from its fork to its exit."""

import contextlib
import faulthandler
import os
import signal
import time
import traceback

from jobpool.config import Config
from jobpool.pool import fork_safety
from jobpool.pool.engine import StoreUnusable
from jobpool.pool.generation import Generation
from jobpool.pool.log import log, reopen_logs
from jobpool.pool.processes import SIGNALS, handle_signals, leave
from jobpool.pool.scoreboard import DUMP_STACK, JOB, WAKE, WORKER
from jobpool.pool.worker.running_jobs import Shutdown
from jobpool.pool.worker.worker import Dismissed, Worker
from jobpool.pool.worker_state import Row, State, Trouble


def main(generation: Generation, row: Row, token: bytes, config: Config) -> None:
    if not generation.board.take(row, WORKER) or not row.used or row.token != token:
        return  # the manager died within the fork, and the row has been settled
    row.pid = os.getpid()
    generation.close_http()
    worker = Worker(generation, row, config)
    settings = worker.settings
    worker.show("Starting")
    _record_stacks(worker)
    take_signals(worker)
    os.register_at_fork(after_in_child=_default_signals)

    status = 0
    try:
        fork_safety.after_fork()
        os.nice(settings.nice)
        run_fork_hooks(worker)
        signal.raise_signal(WAKE)  # for one that came before there was a handler
        generation.application.engines[settings.engine].work(worker)
    except (Dismissed, Shutdown):
        pass
    except StoreUnusable as error:
        worker.report(Trouble.STORE_UNUSABLE, str(error))
        status = 1
    except BaseException:
        worker.report(Trouble.FAILED, traceback.format_exc())
        status = 1
    _depart(worker)
    leave(status)


def take_signals(worker: Worker) -> None:
    """Each signal becomes an order in the row, the same that the manager would write."""
    row, board = worker.row, worker.generation.board

    def check_orders() -> None:
        if os.getpid() == worker.pid:
            _hold_on(worker)
            if row.reopen_logs:
                row.reopen_logs = False
                reopen()
        pass_on(WAKE)
        worker.check_orders()

    def stop(within: float | None) -> None:
        worker.running_jobs.stop_signal.receive()
        row.dismiss(within)
        check_orders()

    def order(**fields: object) -> None:
        for name, value in fields.items():
            setattr(row, name, value)
        check_orders()

    def reopen() -> None:
        reopen_logs()
        pass_on(signal.SIGHUP)

    def pass_on(number: int) -> None:
        with contextlib.suppress(OSError):  # a job has closed the descriptors, and must not see it
            board.signal(row, number, JOB)

    allowance = worker.generation.behaviour.term_allowance(row.shutdown_timeout)
    handle_signals(
        {
            WAKE: check_orders,
            signal.SIGINT: worker.running_jobs.stop_signal.receive,  # what it means is the manager's to say
            signal.SIGQUIT: lambda: stop(None),
            signal.SIGTERM: lambda: stop(allowance),
            signal.SIGUSR1: lambda: order(abort_at=time.monotonic()),
            signal.SIGUSR2: lambda: order(paused=True),
            signal.SIGCONT: lambda: order(paused=False),
            signal.SIGHUP: reopen,
        }
    )


def run_fork_hooks(worker: Worker) -> None:
    """Also in a job's own process, where what the hooks opened in the worker looks closed."""
    worker.generation.application.run_hooks("after_fork", worker)
    take_signals(worker)  # again, whatever the hooks have done to them


def enter_job_process(worker: Worker) -> None:
    """First thing in a process forked for a job: hold the row and the slot until it ends."""
    worker.generation.board.take(worker.row, JOB)
    worker.slots.join()
    if os.getppid() != worker.pid:
        leave(1)  # the worker died before those locks were held, so its job may be back already
    signal.signal(signal.SIGHUP, lambda _number, _frame: reopen_logs())


def _hold_on(worker: Worker) -> None:
    """A job that so much as reads the run directory, as a backup would, drops this one's locks."""
    with contextlib.suppress(OSError):  # it has even closed the descriptors
        worker.generation.board.take(worker.row, WORKER)
        if not worker.slots.hold_on():
            worker.row.dismiss()


def _default_signals() -> None:
    """A job's own forks, such as multiprocessing's, must not take TERM for an order to us."""
    signal.set_wakeup_fd(-1)
    for number in {*SIGNALS, WAKE} - {DUMP_STACK}:
        signal.signal(number, signal.SIG_DFL)


def _record_stacks(worker: Worker) -> None:
    path = worker.generation.board.run_dir.stack(worker.row.index)
    dump = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND, 0o600)
    signal.signal(DUMP_STACK, signal.SIG_DFL)
    faulthandler.register(DUMP_STACK, dump, all_threads=True)


def _depart(worker: Worker) -> None:
    row = worker.row
    if not row.running:
        worker.slots.release()  # now, for the hooks and the exit of a large app take a while
    row.state = State.LEAVING
    row.give_up_within(row.shutdown_timeout)  # bounds a hook that hangs
    worker.generation.to_manager.post()  # nor does its replacement wait for the hooks
    try:
        worker.generation.application.run_hooks("before_exit", worker)
    except Exception:
        log.exception("a before_exit hook failed")

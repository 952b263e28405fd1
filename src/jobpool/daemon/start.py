"""From a command line to a running manager, and back."""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from jobpool.config import ConfigError
from jobpool.daemon import boot_guard
from jobpool.daemon.caller import Caller
from jobpool.daemon.daemon import Daemon
from jobpool.daemon.detach import Detached, detach
from jobpool.daemon.loading import load_generation, traceback_of
from jobpool.daemon.logs import fill_closed_streams, set_up_output
from jobpool.daemon.options import Options
from jobpool.daemon.pid_proxy_channel import Lineage
from jobpool.daemon.premises import Premises
from jobpool.daemon.release import Invocation, refuse_if_left_behind
from jobpool.daemon.swap import Inheritance, Successors
from jobpool.daemon.systemd import Notifier
from jobpool.pool.control import Refused
from jobpool.pool.engine import PeriodicTask
from jobpool.pool.log import flush_output, log
from jobpool.pool.manager.manager import Manager
from jobpool.pool.processes import end_manager, set_title
from jobpool.queue.app import App


@dataclass(frozen=True)
class Monitoring:
    services: Sequence[PeriodicTask]
    inform: Callable[[Manager], None]


def launch(options: Options, monitoring: Monitoring, app: App | None = None) -> str | None:
    """Run a pool until it ends; or start a daemon, and return its message. Raises Refused."""
    fill_closed_streams()
    options, inheritance = options.with_implied(), Inheritance.accept()
    caller = inheritance.caller() if inheritance else None
    if not inheritance:
        refuse_if_left_behind()
    if options.daemon and not inheritance:
        other_side = detach()
        if isinstance(other_side, Detached):
            return other_side.await_readiness()
        caller = other_side

    outcome = Refused("the pool was stopped before it was ready")
    try:
        _run(options, monitoring, app, inheritance, caller)
    except boot_guard.Stopped:
        log.info("%s", outcome)
        flush_output()
    except BaseException as error:
        outcome = _as_refusal(error)
        if not caller:
            flush_output()
            raise outcome from None
        log.error("%s", outcome)
        caller.refuse(outcome)
        end_manager(outcome.status)
    if caller:  # then this process was started for the pool alone, and has nothing to return to
        caller.refuse(outcome)  # unheard, if the pool ever got ready
        end_manager(0)
    return None


def _run(
    options: Options,
    monitoring: Monitoring,
    app: App | None,
    inheritance: Inheritance | None,
    caller: Caller | None,
) -> None:
    invocation = Invocation.of_this_process()  # before anything changes the environment
    lineage = inheritance.lineage() if inheritance else Lineage.found(watched=not options.daemon)
    notifier = Notifier()
    with contextlib.ExitStack() as on_the_way_out:
        with boot_guard.stoppable():
            set_up_output(options)
            config = options.read_config()
            premises = Premises(options, config, inheritance.run_dir() if inheritance else None)
            on_the_way_out.callback(premises.leave)
            set_title("jobpool-manager", premises.identity.appname, "starting")
            premises.move_in(lineage, config.settings.boot_timeout)
            with boot_guard.within(config.settings.boot_timeout, caller):
                generation = load_generation(options, config, premises, monitoring.services, app)
        successors = Successors(invocation, premises.seat, lineage)
        office = Daemon(premises, lineage, successors, notifier, caller, monitoring.inform)
        manager = Manager(generation, config, office)
        manager.run()
    log.info("the manager has ended")
    flush_output()
    if manager.has_served:
        lineage.retire(generation.appname, manager.events.noted_signals)


def _as_refusal(error: BaseException) -> Refused:
    if isinstance(error, Refused):
        return error
    if isinstance(error, ConfigError):
        return Refused(str(error), status=2)
    if isinstance(error, OSError):
        return Refused(str(error))
    return Refused(f"the manager failed:\n{traceback_of(error)}")

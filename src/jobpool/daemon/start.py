"""A pool's start from top to bottom: from a command line to a running manager, and back."""

import contextlib
import errno
import socket
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

from jobpool.config import Config, ConfigError
from jobpool.config.paths import absolute_url
from jobpool.daemon import boot_guard
from jobpool.daemon.daemon import Daemon
from jobpool.daemon.detach import Caller, Detached, detach
from jobpool.daemon.logs import fill_closed_streams, set_up_output
from jobpool.daemon.options import Options
from jobpool.daemon.pid_proxy_channel import ProxyChannel
from jobpool.daemon.release import Invocation, pin_release, refuse_if_left_behind, release_name
from jobpool.daemon.resources import Resources
from jobpool.daemon.spawn import BeforeImport, Interpreters
from jobpool.daemon.successor import Inheritance
from jobpool.daemon.swap import Swap
from jobpool.daemon.systemd import Notifier
from jobpool.integrations import prometheus
from jobpool.pool.control import AppInfo, Description, Refused
from jobpool.pool.engine import Context, PeriodicTask
from jobpool.pool.exit_handlers import end_manager, postpone_exit_handlers
from jobpool.pool.generation import Behaviour, Generation
from jobpool.pool.log import flush_output, log
from jobpool.pool.processes import set_title
from jobpool.preload import fleet_client, preload, traceback_of
from jobpool.queue.app import App
from jobpool.queue.client import Client

PORT_TIMEOUT = 2.0  # a killed pool's housekeeper needs a moment to let go of the port


class Monitoring(NamedTuple):
    """The monitor's part in a pool: tasks for the housekeeper, and what signal 29 does."""

    services: Callable[[Generation, Context, Client | None, str], Sequence[PeriodicTask]]
    show_status: Callable[[Generation, Description], None]


def start(options: Options, monitoring: Monitoring, app: App | None = None) -> str | None:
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
    # Before anything changes the environment.
    invocation = Invocation.of_this_process(keeps_terminal=options.dev)
    watched, notifier = not options.daemon, Notifier()
    proxy = inheritance.proxy_channel() if inheritance else ProxyChannel.create(watched=watched)
    with contextlib.ExitStack() as on_exit:
        with boot_guard.stoppable():
            set_up_output(options)
            config = options.read_config()
            timeout = config.settings.boot_timeout

            resources = Resources(options, config, inheritance.run_dir() if inheritance else None)
            on_exit.callback(resources.release)
            set_title("jobpool-manager", resources.identity.appname, "starting")
            swap = Swap(resources, proxy, invocation)  # a first start has nobody to replace
            swap.begin(may_replace=options.kill_others, timeout=timeout)
            resources.reserve(options.lock)

            with boot_guard.within(timeout, caller):
                generation, info = _load(options, config, swap, monitoring, app)

        # The manager forks the workers, and takes over once they are ready.
        daemon = Daemon(options, swap, notifier, caller, monitoring.show_status)
        daemon.run(generation, config, info)
        generation.close_http()
        postpone_exit_handlers(generation.appname, daemon.manager.workers.rows.values())
    log.info("the manager has ended")
    flush_output()
    if daemon.manager.has_served:
        proxy.retire(generation.appname, daemon.manager.events.noted_signals)


def _load(
    options: Options, config: Config, swap: Swap, monitoring: Monitoring, given: App | None
) -> tuple[Generation, AppInfo]:
    """Import the app, and make all else that the workers will share."""
    settings, resources, began = config.settings, swap.resources, time.time()

    def use_redis(url: str) -> None:
        swap.refuse_to_leave_jobs_behind(url)
        resources.start_if_embedded(url)

    def services(generation: Generation, context: Context) -> Sequence[PeriodicTask]:
        own = [resources.embedded.restarting()] if resources.embedded else []
        if options.dev:
            from jobpool.daemon.watcher import Watcher  # slow to import

            own.append(Watcher(context, resources.run_dir.control, began).task())
        return [*monitoring.services(generation, context, publish_to, release), *own]

    pin_release()
    release = release_name()
    prometheus.run_dir = resources.run_dir if settings.http else None
    options.export(config)
    if settings.redis:
        use_redis(settings.redis)  # first, since an app may enqueue as it is imported
    before_import = BeforeImport()
    app, application = preload(config, given)
    client = app.client()
    use_redis(client.url)
    publish_to = fleet_client(app, application.engines)
    spawner = None
    if not application.preloaded:
        store, import_time = (client.url, client.namespace), time.time() - began
        spawner = Interpreters(options, config, before_import, store, import_time)
    http = (swap.borrow_port(settings.http) or _listen(settings.http)) if settings.http else None

    flags = options.single_process_group, options.spawn_delay / 1000, options.burst, options.daemon
    behaviour, appname = Behaviour(options.term, *flags, options.dev), resources.identity.appname
    jobs = {name: {"queue": j.queue, "keep_result": j.keep_result} for name, j in app.jobs.items()}
    return (
        Generation(appname, behaviour, application, resources.board, services, http, spawner),
        AppInfo(absolute_url(client.url), client.namespace, jobs),
    )


def _listen(address: tuple[str, int]) -> socket.socket:
    family = socket.AF_INET6 if ":" in address[0] else socket.AF_INET
    deadline = time.monotonic() + PORT_TIMEOUT
    while True:
        try:
            return socket.create_server(address, family=family)
        except OSError as error:
            if error.errno != errno.EADDRINUSE or time.monotonic() > deadline:
                raise Refused(f"`http` cannot be served: {error}") from None
            time.sleep(0.05)


def _as_refusal(error: BaseException) -> Refused:
    if isinstance(error, Refused):
        return error
    if isinstance(error, ConfigError):
        return Refused(str(error), status=2)
    if isinstance(error, OSError):
        return Refused(str(error))
    return Refused(f"the manager failed:\n{traceback_of(error)}")

"""From a command line to a running manager, and back."""

import os
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from jobpool.config import Config, ConfigError, redact
from jobpool.config.places import embedded_dir
from jobpool.daemon import boot_guard
from jobpool.daemon.detach import await_daemon, detach
from jobpool.daemon.logs import set_up_output
from jobpool.daemon.notify import Notifier
from jobpool.daemon.office import Caller, Office
from jobpool.daemon.options import Options
from jobpool.daemon.premises import Premises
from jobpool.daemon.release import Invocation, pin_release
from jobpool.daemon.succession import Commission, Succession, adopt
from jobpool.engines.application import preload
from jobpool.pool.control import Refused
from jobpool.pool.engine import Chore
from jobpool.pool.generation import Behaviour, Generation
from jobpool.pool.log import log
from jobpool.pool.manager.manager import Manager
from jobpool.pool.processes import end_manager, private, set_title
from jobpool.queue.app import App


@dataclass(frozen=True)
class Monitoring:
    services: Sequence[Chore]
    inform: Callable[[Manager], None]


def launch(options: Options, monitoring: Monitoring, app: App | None = None) -> str | None:
    """Run a pool until it ends; or start a daemon, and return its message. Raises Refused."""
    options, commission = options.with_implied(), Commission.received()
    invocation = Invocation.of_this_process()
    connection = adopt(commission.caller) if commission else None
    if options.daemon and not commission:
        pid, connection = detach()
        if pid:
            return await_daemon(pid, connection)
    caller = Caller(connection and private(connection))
    succession = Succession(invocation, commission, daemon=options.daemon)
    try:
        Launch(options, monitoring, caller, succession).run(commission, app)
    except boot_guard.Stopped:
        log.info("stopped before the pool was ready")
    except BaseException as error:
        refusal = _as_refusal(error)
        caller.tell(error=str(refusal), status=refusal.status)
        if not connection:
            raise refusal from None
        log.error("%s", refusal)
        end_manager(refusal.status)
    caller.tell(error="the pool was stopped before it was ready", status=1)
    if connection:
        end_manager(0)  # it was forked or started for this alone
    return None


@dataclass(frozen=True)
class Launch:
    options: Options
    monitoring: Monitoring
    caller: Caller
    succession: Succession

    def run(self, commission: Commission | None, app: App | None) -> None:
        premises = None
        try:
            with boot_guard.stoppable():
                set_up_output(self.options)
                config = self.options.read_config()
                premises = Premises(self.options, config, commission)
                set_title("jobpool-manager", premises.identity.appname, "starting")
                premises.move_in()
                notifier = Notifier()
                with boot_guard.within(config.settings.boot_timeout):
                    generation = self._load(premises, config, app)
            office = Office(
                premises, self.succession, notifier, self.caller, self.monitoring.inform
            )
            manager = Manager(generation, config, office)
            manager.run()
        finally:
            if premises:
                premises.leave()
        if manager.has_served:
            self.succession.tell_stand_in("exit", 0)
        log.info("the manager has ended")
        self.succession.stay_as_stand_in(generation.appname, manager.events.noted_signals)

    def _load(self, premises: Premises, config: Config, given: App | None) -> Generation:
        options, settings = self.options, config.settings
        pin_release()
        _share_with_producers(options, config)
        if settings.redis:
            premises.use_redis(settings.redis)  # first, since an app may enqueue as it is imported
        try:
            app, application = preload(config, given)
        except ConfigError:
            config.require_workers()  # the likelier cause, with no app to bring a loader
            raise
        if not app.loader:
            config.require_workers()
        store = app.store()
        premises.use_redis(store.url)
        premises.store = {"redis": _from_anywhere(store.url), "namespace": store.namespace}

        services = [*self.monitoring.services]
        if premises.embedded:
            services.append(premises.embedded.keeping_the_embedded_server_up)
        behaviour = Behaviour(
            term=options.term,
            single_process_group=options.single_process_group,
            spawn_delay=options.spawn_delay / 1000,
            burst=options.burst,
            daemon=options.daemon,
        )
        http = premises.seat.http_listener(settings.http) if settings.http else None
        appname = premises.identity.appname
        return Generation(appname, behaviour, application, premises.board, services, http)


def _share_with_producers(options: Options, config: Config) -> None:
    """So that every App in the pool, or in a program that a job runs, finds the pool's Redis."""
    redis = options.redis and _from_anywhere(options.redis)
    shared = {"CONFIG": config.path, "ENV": config.environment, "REDIS": redis}
    os.environ.update({f"JOBPOOL_{name}": str(value) for name, value in shared.items() if value})


def _from_anywhere(url: str) -> str:
    directory = embedded_dir(url)
    return f"embedded:{directory}" if directory else url


def _as_refusal(error: BaseException) -> Refused:
    if isinstance(error, Refused):
        return error
    if isinstance(error, ConfigError):
        return Refused(str(error), status=2)
    frames = traceback.extract_tb(error.__traceback__)
    ours = os.path.dirname(os.path.dirname(__file__))
    theirs = [frame for frame in frames if not frame.filename.startswith((ours, "<frozen"))]
    if isinstance(error, OSError) and not any(frame.name == "preload" for frame in frames):
        return Refused(str(error))
    lines = [*traceback.format_list(theirs or frames), *traceback.format_exception_only(error)]
    return Refused(redact(f"the pool did not start:\n{''.join(lines)}".rstrip()))

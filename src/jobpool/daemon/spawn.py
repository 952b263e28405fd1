"""`preload: false`: starting a worker or the config loader as a new Python that imports the app.

The manager still imports the app, and forks the housekeeper, which runs no job. So a release is
checked, and cron, recovery and the manager's hooks work, just as with preloading.
"""

import gc
import os
import pickle
import socket
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field, replace
from typing import IO, Any, NoReturn

from jobpool.config import Config, ConfigError
from jobpool.daemon.app_code import AppCode
from jobpool.daemon.logs import set_up_output
from jobpool.daemon.options import Options
from jobpool.integrations import prometheus
from jobpool.pool import output, stack_dump
from jobpool.pool.generation import Application, ChildMain, Generation, ManagerPipe
from jobpool.pool.processes import run_child
from jobpool.pool.scoreboard import Scoreboard
from jobpool.pool.worker_state import Row
from jobpool.preload import preload

PROGRAM = f"import sys; sys.path[:] = sys.argv[2:]; import {__name__} as spawn; spawn.main()"


@dataclass(frozen=True)
class BeforeImport:
    """What the manager had before the app's import could change it."""

    directory: str = field(default_factory=os.getcwd)
    environment: dict[str, str] = field(default_factory=lambda: dict(os.environ))
    path: list[str] = field(default_factory=lambda: list(sys.path))
    argv: list[str] = field(default_factory=lambda: list(sys.argv))


def _share_log_counts() -> int:
    with tempfile.TemporaryFile() as file:
        output.share_counts(file.fileno())
        return os.dup(file.fileno())


@dataclass(frozen=True)
class Interpreters:
    """Starts processes as new interpreters. It implements `Spawner`, which has the methods."""

    options: Options
    config: Config
    state: BeforeImport
    store: tuple[str, str]  # the URL and the namespace that the manager's import led to
    import_time: float
    code: AppCode = field(default_factory=AppCode.as_imported)
    log_counts: int = field(default_factory=_share_log_counts)

    def exec(self, generation: Generation, main: ChildMain) -> NoReturn:
        # The application is imported anew, and only the housekeeper has a use for the other two.
        no_app = Application({}, {}, None)
        bare = replace(generation, application=no_app, services=_no_services, http=None)
        with tempfile.TemporaryFile(dir=generation.board.run_dir.path) as file:
            _Pickler(file, generation.board).dump((self, bare, main))
            file.seek(0)
            for descriptor in (file.fileno(), self.log_counts):
                os.set_inheritable(descriptor, True)
            flags = subprocess._args_from_interpreter_flags()  # type: ignore[attr-defined]
            command = [sys.executable, *flags, "-c", PROGRAM, str(file.fileno()), *self.state.path]
            os.chdir(self.state.directory)
            os.execve(sys.executable, command, self.state.environment)

    def import_app(self) -> Application:
        self.code.install()
        settings = replace(self.config.settings, preload=False)  # the manager has said why
        app, application = preload(replace(self.config, settings=settings), will_fork=False)
        gc.unfreeze()  # no fork will share these objects
        if (app.client().url, app.client().namespace) != self.store:
            raise ConfigError("the app now names another Redis than at the start; swap to use it")
        return application


def main() -> NoReturn:
    """Go on, in the new interpreter, from `Interpreters.exec`."""
    with open(int(sys.argv[1]), "rb") as file:
        interpreters, generation, child_main = pickle.load(file)
    sys.argv[:] = interpreters.state.argv
    output.share_counts(interpreters.log_counts)
    os.close(interpreters.log_counts)
    set_up_output(interpreters.options)
    stack_dump.catch_crashes()  # before a worker says where they are to be written
    prometheus.run_dir = generation.board.run_dir if interpreters.config.settings.http else None
    run_child(lambda: child_main(generation), own_group=False)  # it has its group from the fork


class _Pickler(pickle.Pickler):
    """Pickles a generation for the far side of an exec, and keeps open what it refers to."""

    def __init__(self, file: IO[bytes], board: Scoreboard) -> None:
        super().__init__(file)
        self._board = board

    def reducer_override(self, value: Any) -> Any:
        match value:
            case Scoreboard():
                return Scoreboard, (value.run_dir,), {"generation": value.generation}
            case Row():
                return _row, (self._board, value.index)
            case ManagerPipe():
                os.set_inheritable(value.descriptor, True)
                return _manager_pipe, (value.descriptor,)
            case socket.socket():
                value.set_inheritable(True)
                return _mailbox_end, (value.fileno(),)
        return NotImplemented


def _no_services(*_: object) -> tuple[()]:
    return ()


def _row(board: Scoreboard, index: int) -> Row:
    return board.all_rows()[index]


def _manager_pipe(descriptor: int) -> ManagerPipe:
    pipe = object.__new__(ManagerPipe)
    pipe.descriptor = descriptor
    os.set_inheritable(descriptor, False)
    return pipe


def _mailbox_end(descriptor: int) -> socket.socket:
    end = socket.socket(fileno=descriptor)
    end.set_inheritable(False)
    end.setblocking(False)
    return end

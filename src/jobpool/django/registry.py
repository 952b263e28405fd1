"""The tasks that this process knows, and their jobs. No name in a payload is ever imported."""

import inspect
import sys
from typing import Any

from django.apps import apps
from django.tasks import Task
from django.tasks.exceptions import InvalidTask
from django.utils.module_loading import autodiscover_modules

from jobpool.django.attempts import job_function
from jobpool.django.task import job_options
from jobpool.queue.app import App
from jobpool.queue.job import AnyJob
from jobpool.queue.signature import signature_of

KEEP_RESULT = 24 * 3600


class Registry:
    """Tasks are noted as they are defined, and become jobs only when their App is needed, since
    its module may import theirs."""

    def __init__(self) -> None:
        self.app = App()  # for a back end that names none
        self._tasks: dict[str, Task] = {}
        self._serving = False

    def note(self, task: Task) -> None:
        """The first `Task` of a function has its options; those from `using` add none."""
        known = self._tasks.get(task.module_path)
        if known is None or known.func is not task.func:
            try:
                _register(task, App())
            except (TypeError, ValueError) as error:
                raise InvalidTask(f"{task.module_path}: {error}") from None
            self._tasks[task.module_path] = task
            if self._serving:
                self.job(task, self.app)

    def find(self, name: str) -> Task | None:
        if name not in self._tasks:
            self._discover()
        return self._tasks.get(name)

    def job(self, task: Task, app: App) -> AnyJob:
        task = self._tasks[task.module_path]
        known = getattr(app.jobs.get(task.module_path), "task", None)
        if known is not task:
            if known:  # its module has been reloaded
                del app.jobs[task.module_path]
            _register(task, app)
        return app.jobs[task.module_path]

    def serve(self, app: App) -> None:
        """Make every task a job of the pool's App, also those that are defined from now on."""
        self._discover()
        self.app, self._serving = app, True
        for task in self._tasks.values():
            self.job(task, app)

    def _discover(self) -> None:
        """Another back end's task counts too, for `using(backend=...)` can send it here."""
        autodiscover_modules("tasks")
        for config in apps.get_app_configs():
            if module := sys.modules.get(f"{config.name}.tasks"):
                for value in list(vars(module).values()):
                    if issubclass(type(value), Task):  # isinstance would wake lazy objects
                        self.note(value)


def _register(task: Task, app: App) -> None:
    function: Any = job_function(task, app)
    function.task = task
    options: dict[str, Any] = {"keep_result": app.keep_result or KEEP_RESULT} | job_options(task)
    if "limit" in options:
        function.__signature__ = _parameters(task)
    if not app.job(name=task.module_path, queue=task.queue_name, **options)(function).keep_result:
        raise ValueError("keep_result must be above 0, as Django's results need the job's record")


def _parameters(task: Task) -> inspect.Signature:
    """Those that an enqueue fills, for a limit to find its key among. They convert nothing."""
    own = list(signature_of(task.func, follow_wrapped=True).parameters.values())
    filled = own[1:] if task.takes_context else own
    return inspect.Signature([each.replace(annotation=each.empty) for each in filled])


registry = Registry()

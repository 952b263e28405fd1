"""The back end itself: enqueueing tasks, and fetching their results."""

from collections.abc import Mapping
from typing import Any

from django.core.exceptions import ImproperlyConfigured
from django.tasks import TaskResult, base
from django.tasks.backends.base import BaseTaskBackend
from django.tasks.exceptions import TaskResultDoesNotExist
from django.tasks.signals import task_enqueued
from django.utils import timezone
from django.utils.module_loading import import_string

from jobpool.django import results
from jobpool.django.registry import registry
from jobpool.django.task import Task
from jobpool.queue.app import App
from jobpool.queue.status import read_status


class Backend(BaseTaskBackend):
    """Runs Django's tasks as jobs. Its one option, `APP`, is the import path of an App."""

    task_class = Task
    supports_defer = supports_async_task = supports_get_result = True
    supports_priority = False  # the order of a pool's queues is the only priority

    def __init__(self, alias: str, params: Mapping[str, Any]) -> None:
        super().__init__(alias, params)
        if unknown := sorted(self.options.keys() - {"APP"}):
            raise ImproperlyConfigured(
                f"TASKS[{alias!r}] has the option {unknown[0]!r}, but the only one is APP: the "
                "import path of a jobpool.App, which can state redis, namespace and keep_result"
            )

    @property
    def named_app(self) -> App | None:
        if "APP" not in self.options:
            return None
        where, path = f"APP in TASKS[{self.alias!r}]", self.options["APP"]
        try:
            app = import_string(str(path).replace(":", "."))  # a pool's `app` has a colon
        except ImportError as error:
            raise ImproperlyConfigured(f"{where} cannot be imported: {error}") from error
        if not isinstance(app, App):
            raise ImproperlyConfigured(f'{where} must name a jobpool.App, as in "jobs.app"')
        return app

    @property
    def app(self) -> App:
        """The App whose Redis and hooks the tasks use."""
        return self.named_app or registry.app

    def validate_task(self, task: base.Task) -> None:
        super().validate_task(task)
        registry.note(task)

    def enqueue(self, task: base.Task, args: Any, kwargs: Any) -> TaskResult:
        self.validate_task(task)
        result, at = results.new_result(task, "", args, kwargs), task.run_after
        job = registry.job(task, self.app).options(
            queue=task.queue_name,
            at=timezone.make_aware(at) if at and timezone.is_naive(at) else at,
            headers=results.headers_for(task) or None,
        )
        now = timezone.now()
        results.update(result, id=job.enqueue(*result.args, **result.kwargs).run, enqueued_at=now)
        task_enqueued.send(type(self), task_result=result)
        return result

    def get_result(self, result_id: str) -> TaskResult:
        app = self.app
        record = read_status(app.client(), str(result_id))
        if not (record and (task := registry.find(record.name))):
            raise TaskResultDoesNotExist(result_id)
        result = results.from_record(task, record)
        if record.state == "succeeded":
            try:
                value = registry.job(task, app).handle(record.run).result(timeout=0)
            except TimeoutError:  # it has expired this moment
                raise TaskResultDoesNotExist(result_id) from None
            results.update(result, _return_value=value)
        return result

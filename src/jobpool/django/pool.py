"""What a pool does at its start for a project whose tasks use this back end."""

from django.tasks import task_backends

from jobpool.config import ConfigError
from jobpool.config.paths import absolute_url
from jobpool.django.attempts import Attempt
from jobpool.django.backend import Backend
from jobpool.django.registry import registry
from jobpool.queue.app import App
from jobpool.queue.failure import Failure
from jobpool.queue.running_job import RunningJob


def with_tasks(found: App) -> App:
    """The pool's App, with every task as a job: the one that it has found, or that `APP` names."""
    backends = [backend for backend in task_backends.all() if isinstance(backend, Backend)]
    named = (backend.named_app for backend in backends if not found.jobs)
    app = next(filter(None, named), found)
    for backend in backends:
        if backend.app is not app and (backend.named_app or not _finds_the_same_redis(app)):
            raise ConfigError(
                f"TASKS[{backend.alias!r}] does not use the pool's App, so tasks might wait where "
                'no worker looks; name that App there, as in "OPTIONS": {"APP": "jobs.app"}'
            )
    registry.serve(app)
    if _finish_if_killed not in app.hooks["on_failure"]:
        app.on_failure(_finish_if_killed)
    return app


def _finish_if_killed(job: RunningJob, failure: Failure) -> None:
    """A failure without a traceback was seen by no worker, so its signal is still to be sent."""
    if not failure.traceback and (task := registry.find(job.name)):
        Attempt(task, job, registry.app).killed(failure)


def _finds_the_same_redis(app: App) -> bool:
    if app.redis is None and app.namespace is None:
        return True
    ours, theirs = App(app.redis, app.namespace).client(), App().client()
    return (absolute_url(ours.url), ours.namespace) == (absolute_url(theirs.url), theirs.namespace)

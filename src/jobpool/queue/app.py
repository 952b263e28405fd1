"""The object that an application registers its jobs and hooks on."""

from __future__ import annotations

import contextlib
import inspect
import sys
from collections import defaultdict
from collections.abc import Callable, Coroutine, Mapping, Sequence
from pathlib import Path
from typing import (
    TYPE_CHECKING,
    Any,
    ClassVar,
    ParamSpec,
    Protocol,
    TypedDict,
    TypeVar,
    Unpack,
    overload,
)
from weakref import WeakSet

from jobpool.config import DEFAULT_NAMESPACE, default_redis, find_redis
from jobpool.config.errors import closest
from jobpool.queue import failure_hooks, search
from jobpool.queue.batches import Batch
from jobpool.queue.enqueuer import Enqueuer, checked_name, checked_queue
from jobpool.queue.errors import BatchError, Duration, seconds
from jobpool.queue.handle import Handle, in_thread
from jobpool.queue.job import AnyJob, Job
from jobpool.queue.limit import Limit, Rules
from jobpool.queue.registration import check_function, default_name, is_same
from jobpool.queue.retry_policy import Backoff, ExceptionType, RetryPolicy
from jobpool.queue.running_job import current_job
from jobpool.queue.signature import ANY_CALL

if TYPE_CHECKING:
    from jobpool.queue.client import Client
    from jobpool.queue.cron import Schedule

P = ParamSpec("P")
R = TypeVar("R")
F = TypeVar("F", bound=Callable[..., Any])
Loader = Callable[[str | None], Mapping[str, int | str]]
L = TypeVar("L", bound=Loader)


class JobOptions(TypedDict, total=False):
    """The options of `@app.job`, each with its default."""

    name: str | None  # module.function
    queue: str  # "default"
    retries: int  # 0
    retry_on: ExceptionType | tuple[ExceptionType, ...] | None  # any exception, and a timeout
    backoff: Backoff | None  # doubling from 1 s
    timeout: Duration | None  # the group's
    keep_result: Duration | None  # the App's
    limit: Limit | None  # none


class JobDecorator(Protocol):
    """What `@app.job(...)` returns, for type checkers."""

    @overload
    def __call__(
        self, function: Callable[P, Coroutine[Any, Any, R]], /
    ) -> Job[P, Coroutine[Any, Any, R], R]: ...
    @overload
    def __call__(self, function: Callable[P, R], /) -> Job[P, R, R]: ...


class App:
    """Finds Redis as the `jobpool` command does, unless told here, and connects on first use."""

    # Set by `jobpool.testing`, for all Apps, so that none can reach its own Redis.
    redirect: ClassVar[Callable[[App], Client] | None] = None
    instances: ClassVar[WeakSet[App]] = WeakSet()  # for a pool to notice jobs that it would miss

    def __init__(
        self,
        redis: str | None = None,
        namespace: str | None = None,
        *,
        keep_result: Duration | None = None,
    ) -> None:
        self.redis, self.namespace = redis, namespace
        self.keep_result = seconds(keep_result or 0, "keep_result")  # for jobs that state none
        self.jobs: dict[str, AnyJob] = {}
        self.rules = Rules()  # of their limits
        self.schedules: list[Schedule] = []
        self.hooks: defaultdict[str, list[Callable[..., Any]]] = defaultdict(list)
        self.loader: tuple[Loader, float] | None = None
        self._client: Client | None = None
        App.instances.add(self)

    def client(self) -> Client:
        if App.redirect:
            return App.redirect(self)
        if self._client is None:
            from jobpool.queue.client import Client  # redis-py is slow to import

            url, namespace = self.redis, self.namespace
            if url is None or namespace is None:
                found_url, found_namespace = find_redis(self._source())
                url, namespace = url or found_url, namespace or found_namespace
            self._client = Client(url or default_redis(), namespace or DEFAULT_NAMESPACE)
        return self._client

    def _source(self) -> Path | None:
        """The folder of the first job's module."""
        modules = (sys.modules.get(job.function.__module__) for job in self.jobs.values())
        file = getattr(next(modules, None), "__file__", None)
        return Path(file).absolute().parent if file else None

    @overload
    def job(
        self, function: Callable[P, Coroutine[Any, Any, R]], /
    ) -> Job[P, Coroutine[Any, Any, R], R]: ...
    @overload
    def job(self, function: Callable[P, R], /) -> Job[P, R, R]: ...
    @overload
    def job(self, /, **options: Unpack[JobOptions]) -> JobDecorator: ...
    def job(self, function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
        """Register a function as a job. Only registered jobs ever run."""
        _check_options("@app.job", options)
        if function is None:
            return lambda function: self._register(function, **options)
        return self._register(function, **options)

    def cron(
        self,
        expression: str,
        *,
        tz: str = "UTC",
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] = {},
        **options: Unpack[JobOptions],
    ) -> JobDecorator:
        """Register a job, with the options of `job`, that is also enqueued on a schedule."""
        from jobpool.queue.cron import Schedule  # most producers never need the calendar

        if not isinstance(expression, str):
            raise TypeError('@app.cron needs a schedule, as in @app.cron("0 3 * * *")')
        _check_options("@app.cron", options, "tz", "args", "kwargs")
        if not isinstance(args, list | tuple):
            raise TypeError(f"args must be a list of arguments, as in args=[{args!r}]")

        def register(function: Callable[..., Any]) -> Any:
            if isinstance(function, Job) and options.keys() - {"queue"}:
                raise TypeError(
                    f"{function.name} has its options; a schedule can only add queue= and arguments"
                )
            job = function if isinstance(function, Job) else self._register(function, **options)
            schedule = Schedule(
                expression, tz, job.options(queue=options.get("queue")), args, kwargs
            )
            schedule.tell_apart_from(self.schedules)
            self.schedules.append(schedule)
            return job

        return register

    def enqueue(
        self, name: str, /, *args: Any, queue: str | None = None, **kwargs: Any
    ) -> Handle[Any]:
        """Enqueue by name, also a job that only another app or language knows."""
        return self.named(name).options(queue=queue).enqueue(*args, **kwargs)

    def named(self, name: str) -> Enqueuer[..., Any]:
        """The job of that name, registered here or not, for `options` and `enqueue_many`."""
        if name in self.jobs:
            return self.jobs[name].options()
        name = checked_name(name, "a job's name")
        return Enqueuer(name, "default", 0, self.client, ANY_CALL, self.hooks["on_enqueue"])

    def find(self, id: str) -> Handle[Any] | None:
        """The job of this `handle.id` or `handle.run`. A unique id names its latest run."""
        if not (job := search.find(self.client(), id)):
            return None
        signature = self.jobs[job.name].signature if job.name in self.jobs else ANY_CALL
        id, keeps = job.id or job.run, bool(job.keep)
        return Handle(id, job.run, True, self.client(), keeps, job.queue, signature)

    async def afind(self, id: str) -> Handle[Any] | None:
        return await in_thread(self.find, id)

    def batch(self, id: str | None = None) -> Batch:
        """A new batch, for a `with` block; or the batch of this id."""
        if (job := current_job(None)) and job.batch:
            if id == job.batch.id:
                return job.batch
            if id is None:
                raise BatchError(
                    f"batches do not nest, and {job.name} is a member of one; add jobs to that "
                    "with batch=job.batch, or open the next batch in a closing job"
                )
        batch = Batch(self.client(), id)
        if id is None and job and job._checkpoints:
            job._checkpoints.defer_to(batch)
        return batch

    def on_failure(self, hook: F) -> F:
        """`hook(job, failure)` runs in a worker, at least once, when a job has failed for good."""
        self._hook("on_failure", hook)
        if failure_hooks.JOB_NAME not in self.jobs:
            caller = failure_hooks.caller(self.hooks["on_failure"], self.jobs, self.batch)
            self._register(caller, name=failure_hooks.JOB_NAME, keep_result=0)
        return hook

    def on_enqueue(self, hook: F) -> F:
        """`hook(job)` runs in the producer before each job is sent, and may set `job.headers`."""
        return self._hook("on_enqueue", hook)

    def before_fork(self, hook: F) -> F:
        """`hook()` runs once in the manager, after the import and before the first fork."""
        return self._hook("before_fork", hook)

    def after_spawn(self, hook: F) -> F:
        """`hook(worker)` runs in the manager after each fork."""
        return self._hook("after_spawn", hook)

    def on_info(self, hook: F) -> F:
        """`hook(status)` runs in the manager on signal 29."""
        return self._hook("on_info", hook)

    def after_fork(self, hook: F) -> F:
        """`hook(worker)` runs in each new worker, which is ready only if it returns."""
        return self._hook("after_fork", hook)

    def before_exit(self, hook: F) -> F:
        """`hook(worker)` runs in a worker that is leaving."""
        return self._hook("before_exit", hook)

    def around_job(self, hook: F) -> F:
        """`hook(job)` is a generator that yields once, or returns a context manager."""
        is_generator = inspect.isgeneratorfunction(hook)
        self._hook("around_job", contextlib.contextmanager(hook) if is_generator else hook)
        return hook

    @overload
    def config_loader(self, loader: L, /) -> L: ...
    @overload
    def config_loader(self, /, *, period: Duration = 1) -> Callable[[L], L]: ...
    def config_loader(self, loader: L | None = None, /, *, period: Duration = 1) -> Any:
        """`loader(environment)` is asked for the counts each `period`, in place of the file."""

        def register(loader: L) -> L:
            self.loader = loader, seconds(period, "period")
            return loader

        return register if loader is None else register(loader)

    def _hook(self, name: str, hook: F) -> F:
        if inspect.iscoroutinefunction(hook) or inspect.isasyncgenfunction(hook):
            raise TypeError(f"a {name} hook must be a plain function, not async def")
        self.hooks[name].append(hook)
        return hook

    def _register(
        self,
        function: Callable[..., Any],
        *,
        name: str | None = None,
        queue: str = "default",
        retries: int | None = None,
        retry_on: ExceptionType | tuple[ExceptionType, ...] | None = None,
        backoff: Backoff | None = None,
        timeout: Duration | None = None,
        keep_result: Duration | None = None,
        limit: Limit | None = None,
    ) -> AnyJob:
        if not callable(function):
            raise TypeError(f"@app.job takes keywords, such as queue={function!r}")
        if keep_result is None:
            keep_result = self.keep_result
        if isinstance(function, Job):  # the same function under a second name
            function = function.function
        name = checked_name(default_name(function) if name is None else name, "a job's name")
        check_function(name, function)
        if name in self.jobs and not is_same(self.jobs[name].function, function):
            raise ValueError(f"two jobs are named {name!r}; give one of them another name=")
        self.jobs[name] = Job(
            function,
            self.client,
            self.hooks["on_enqueue"],
            name=name,
            queue=checked_queue(queue),
            retry_policy=RetryPolicy.of(retries, retry_on, backoff),
            timeout=None if timeout is None else seconds(timeout, "timeout"),
            keep_result=seconds(keep_result or 0, "keep_result"),
            limit=limit,
            rules=self.rules,
        )
        return self.jobs[name]


def _check_options(decorator: str, given: Mapping[str, object], *more: str) -> None:
    valid = [*JobOptions.__annotations__, *more]
    for option in given:
        if option not in valid:
            guess = f" (did you mean {meant}?)" if (meant := closest(option, valid, 0.6)) else ""
            raise TypeError(f"{decorator} has no option {option}{guess}; it has {', '.join(valid)}")

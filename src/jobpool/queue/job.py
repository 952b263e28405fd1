"""A registered function."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, TypeVar

from jobpool.queue.enqueuer import EnqueueHook, Enqueuer
from jobpool.queue.retry_policy import RetryPolicy
from jobpool.queue.signature import Signature

if TYPE_CHECKING:
    from jobpool.queue.client import Client
    from jobpool.queue.limit import Limit, Rules

P = ParamSpec("P")
C = TypeVar("C")  # what a direct call returns
R = TypeVar("R")  # what the job's result is: the same, but for `async def`


class Job(Generic[P, C, R]):
    """Still the plain function when called, with the ways to enqueue it as attributes."""

    def __init__(
        self,
        function: Callable[P, C],
        client: Callable[[], Client],
        hooks: Sequence[EnqueueHook],
        *,
        name: str,
        queue: str,
        retry_policy: RetryPolicy,
        timeout: float | None,
        keep_result: float,
        limit: Limit | None,
        rules: Rules,
    ) -> None:
        functools.update_wrapper(self, function)
        self.function, self.name, self.queue = function, name, queue
        self.retry_policy, self.retries = retry_policy, retry_policy.retries
        self.timeout, self.keep_result = timeout, keep_result
        self.is_async = inspect.iscoroutinefunction(function)
        self.signature = Signature(name, function)
        self.limit, rule = limit, rules.add(name, limit, self.signature)

        enqueuer = Enqueuer[P, R](name, queue, keep_result, client, self.signature, hooks, rule)
        self.options = enqueuer.options
        self.enqueue = enqueuer.enqueue
        self.aenqueue = enqueuer.aenqueue
        self.enqueue_on_commit = enqueuer.enqueue_on_commit
        self.enqueue_many = enqueuer.enqueue_many
        self.handle = enqueuer.handle

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> C:
        return self.function(*args, **kwargs)

    def __repr__(self) -> str:
        return f"<Job {self.name} on {self.queue}>"

    def __reduce__(self) -> str:
        """Pickled by name, as the function would be, so that a process pool can call it."""
        return self.function.__qualname__


AnyJob = Job[..., Any, Any]

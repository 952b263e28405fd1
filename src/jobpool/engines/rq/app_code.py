"""Giving the app's own code the app's client, in place of the one that RQ's requests use."""

import contextlib
import inspect
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import rq

from jobpool.engines.rq.compat import PERFORM_PERSISTS


@contextlib.contextmanager
def using(client: Any, job: Any) -> Iterator[None]:
    """Make `client` the job's connection, and RQ 1's current one."""
    ours, job.connection = job.connection, client
    try:
        with getattr(rq, "Connection", contextlib.nullcontext)(client):
            yield
    finally:
        job.connection = ours


def perform(client: Any, job: Any, perform: Callable[[], object]) -> object:
    """Call `Job.perform`, less the PERSIST with which older RQs begin it.

    On the app's client, an outage there would hang the job or count as its failure. The hooks
    have sent it already, along with RQ's other preparations.
    """
    with using(client, job), contextlib.ExitStack() as restore:
        if PERFORM_PERSISTS:
            persist = client.persist
            client.persist = lambda name: name == job.key or persist(name)
            restore.callback(delattr, client, "persist")
        return perform()


def wrap_callbacks(client: Any, job: Any, *kinds: str) -> None:
    """Have RQ call the job's callbacks of these kinds with `client`."""

    def call(callback: Callable[..., object], job: Any, _ours: Any, *more: Any) -> object:
        with using(client, job):
            return callback(job, client, *more)

    for kind in kinds:
        with contextlib.suppress(Exception):  # RQ reports one that cannot be imported
            callback = getattr(job, f"{kind}_callback")
            if callback and not inspect.iscoroutinefunction(callback):  # which RQ refuses
                setattr(job, f"_{kind}_callback", partial(call, callback))

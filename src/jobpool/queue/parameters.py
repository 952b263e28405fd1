"""The names of jobs' parameters, which pools publish for a dashboard that lacks their code."""

import contextlib
import sys
from collections.abc import Iterable, Mapping
from inspect import Parameter
from itertools import chain, islice
from typing import Any

import msgspec

from jobpool.queue.client import Client
from jobpool.queue.connection import Connection
from jobpool.queue.signature import signature_of

PER_COMMAND = 500


class Parameters(msgspec.Struct, frozen=True, array_like=True):
    """Those that a call can fill by position. The first `required` have no default."""

    names: tuple[str, ...] = ()
    required: int = 0


def parameters_of(job: Any) -> Parameters:
    """Of a function, or of a job or task, which has its function under a name of its own."""
    function = getattr(job, "function", job)
    task = getattr(function, "task", function)  # Django's, behind the job that runs it
    function = task.func if hasattr(task, "takes_context") else getattr(task, "run", function)
    try:
        every = signature_of(function, follow_wrapped=True).parameters.values()
    except (TypeError, ValueError):
        return Parameters()
    positional = [each for each in every if each.kind < Parameter.VAR_POSITIONAL]
    filled = positional[1:] if getattr(task, "takes_context", False) else positional
    required = sum(each.default is each.empty for each in filled)
    return Parameters(tuple(each.name for each in filled), required)


def loaded(path: str) -> object:
    """What a dotted path names, if its module is loaded. A payload's name causes no import."""
    module, _, attribute = path.rpartition(".")
    return getattr(sys.modules.get(module), "__dict__", {}).get(attribute)


def encoded(jobs: Iterable[tuple[str, object]]) -> dict[str, bytes]:
    """By name, those of the jobs that have any."""
    found = ((name, parameters_of(job)) for name, job in jobs)
    return {name: msgspec.json.encode(each) for name, each in found if each.names}


def publish(store: Client | Connection, fields: Mapping[str, bytes]) -> None:
    """Those of jobs that have left the code stay, as their failures may."""
    left = ((name.encode(), text) for name, text in fields.items())
    while some := list(islice(left, PER_COMMAND)):
        store.call("HSET", store.keys.parameters, *chain(*some))


def published(store: Client) -> dict[str, Parameters]:
    found = {}
    for name, text in store.hash(store.keys.parameters).items():
        with contextlib.suppress(ValueError):  # a later release's
            found[name.decode()] = msgspec.json.decode(text, type=Parameters)
    return found

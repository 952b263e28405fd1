"""Finding the objects that forks will inherit, and putting off their repair until it is needed."""

import gc
import sys
import threading
from collections.abc import Callable, Iterable
from itertools import compress, filterfalse
from typing import Any

from jobpool.pool.spawned_work import SpawnedWork

Repair = Callable[[], object]  # makes one object fit for use in a fork
HAVE_GC = 1 << 14  # the flag of a type whose instances the collector lists


def instances(paths: Iterable[str]) -> dict[str, list[Any]]:
    """All instances of these classes, subclasses included. A class that is not loaded has none."""
    found: dict[str, list[Any]] = {path: [] for path in paths}
    kinds = [(kind, path) for path in found for kind in _family(_loaded(path))]
    lists = {id(kind): found[path] for kind, path in kinds}
    gc.unfreeze()  # the app may have frozen its objects itself, which hides them
    objects = gc.get_objects()
    if not all(kind.__flags__ & HAVE_GC for kind, _ in kinds):
        objects += _unlisted(objects)
    # A large app has millions, so this is one pass that runs no bytecode and no `__hash__`.
    for each in compress(objects, map(lists.__contains__, map(id, map(type, objects)))):
        lists[id(type(each))].append(each)
    return found


def before_first_call(target: Any, method: str, start: Repair) -> None:
    """Have the next call of a method run `start` first, so that only forks that use it pay."""
    lock = threading.Lock()

    def first_call(*args: Any, **kwargs: Any) -> Any:
        with lock, SpawnedWork.for_no_job():
            if vars(target).get(method) is first_call:
                start()
                delattr(target, method)
        return getattr(type(target), method)(target, *args, **kwargs)

    setattr(target, method, first_call)


def _unlisted(objects: list[Any]) -> list[Any]:
    """What these lead to that the collector does not list."""
    found: dict[int, Any] = {}
    while objects := list(filterfalse(gc.is_tracked, gc.get_referents(*objects))):
        found.update(zip(map(id, objects), objects, strict=True))
    return list(found.values())


def _loaded(path: str) -> object:
    module, _, name = path.rpartition(".")
    return getattr(sys.modules.get(module), name, None)


def _family(kind: object) -> list[type]:
    if not isinstance(kind, type):
        return []
    children: list[type] = type.__subclasses__(kind)
    return [kind, *(each for child in children for each in _family(child))]

"""What can be registered as a job, under which name, and the mistakes that are refused."""

import contextlib
import inspect
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from jobpool.config import ConfigError, load
from jobpool.config.loading import SEARCHED
from jobpool.queue.job import AnyJob, Job
from jobpool.queue.signature import signature_of


def default_name(function: Callable[..., Any]) -> str:
    if not hasattr(function, "__name__"):
        raise TypeError(f"{function!r} has no name of its own; give the job a name=")
    module = function.__module__
    if module == "__main__":  # named as it is when the pool imports the same file
        spec = sys.modules[module].__spec__
        module = spec.name if spec else _module_of_script(Path(sys.argv[0]).absolute())
    return f"{module}.{function.__name__}"


def check_function(name: str, function: Callable[..., Any]) -> None:
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise TypeError(f"{name} is a generator, so calling it would run none of its code")
    holder = getattr(function, "__qualname__", "").rpartition(".")[0]
    if holder and not holder.endswith("<locals>") and inspect.isfunction(function):
        first = next(iter(signature_of(function, follow_wrapped=True).parameters), None)
        if first in ("self", "cls"):
            raise TypeError(
                f"{function.__qualname__} is a method, and a worker has no `{first}` for it; "
                "make the job a function that takes an id, finds the object and calls the method"
            )


def is_same(old: Callable[..., Any], new: Callable[..., Any]) -> bool:
    """True of a function whose module was reloaded, but not of two that one factory made."""
    first, second = (getattr(inspect.unwrap(f), "__code__", None) for f in (old, new))
    return old is new or bool(first and first == second and "<locals>" not in first.co_qualname)


def check_outermost(job: AnyJob) -> None:
    """Refuse a decorator above `@app.job`, which workers would skip. Call it after the import."""
    found: object = sys.modules.get(getattr(job.function, "__module__", ""))
    for part in getattr(job.function, "__qualname__", "").split("."):
        found = inspect.getattr_static(found, part, None)
    if _wraps(found.__func__ if type(found) is staticmethod else found, job, set()):
        raise ConfigError(
            f"{job.name} has a decorator above @app.job, which would apply to direct calls but "
            "not in a worker; put @app.job first, above the others"
        )


def _wraps(outer: object, job: AnyJob, seen: set[int]) -> bool:
    """Whether `outer` is a wrapper with the job inside, made with `functools.wraps` or without."""
    if id(outer) in seen or outer is inspect.unwrap(job.function):  # which may well name its job
        return False
    seen.add(id(outer))
    inner = [inspect.getattr_static(outer, "__wrapped__", None)]
    if type(outer) is not Job and inspect.isfunction(outer):
        for cell in outer.__closure__ or ():
            with contextlib.suppress(ValueError):  # an empty cell
                inner.append(cell.cell_contents)
    return any(each is job or _wraps(each, job, seen) for each in inner)


def _module_of_script(path: Path) -> str:
    """With the packages that it lies in: folders with an `__init__.py`, or that `app` names."""
    modules: list[str] = []
    with contextlib.suppress(ConfigError):
        modules = [target.partition(":")[0] for target in load().settings.app]
    packages = {part for module in modules for part in module.split(".")[:-1]}
    parts = [path.stem]
    for folder in path.parents:
        is_package = folder.name in packages or (folder / "__init__.py").exists()
        if not is_package or any((folder / config).exists() for config in SEARCHED):
            break
        parts.insert(0, folder.name)
    return ".".join(parts)

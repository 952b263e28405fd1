"""Random generators that the app made without a seed are seeded anew in each fork.

No generator remembers whether it was given a seed, so the import is watched.
"""

import contextlib
import copy
import os
import random
import sys
import weakref
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

from jobpool.integrations.inherited import Repair
from jobpool.pool.log import log

SEARCHED_DRAWS = (1000, 1_000_000)  # the longer search takes some milliseconds

_unseeded: weakref.WeakValueDictionary[int, random.Random] = weakref.WeakValueDictionary()
_drawn: set[int] = set()  # 128-bit numbers from the system, which is how NumPy seeds by default


@contextlib.contextmanager
def noting_seeds() -> Iterator[None]:
    module: Any = random
    seed, setstate, urandom = random.Random.seed, random.Random.setstate, module._urandom

    def noting_seed(self: random.Random, a: Any = None, version: int = 2) -> None:
        seed(self, a, version)
        if a is None:
            _unseeded[id(self)] = self
        else:
            _unseeded.pop(id(self), None)

    def noting_setstate(self: random.Random, state: Any) -> None:
        setstate(self, state)
        _unseeded.pop(id(self), None)

    def noting_urandom(size: int) -> bytes:
        drawn = os.urandom(size)
        if size == 16:
            _drawn.add(hash(int.from_bytes(drawn)))  # not the number, which may be a secret
        return drawn

    module.Random.seed, module.Random.setstate = noting_seed, noting_setstate
    module._urandom = noting_urandom
    try:
        yield
    finally:
        module.Random.seed, module.Random.setstate, module._urandom = seed, setstate, urandom


def warn_of_unwatched(modules: Iterable[str]) -> None:
    """Name the generators in modules that were imported before the pool could watch."""
    kinds = [random.Random]
    if numpy := sys.modules.get("numpy.random"):
        kinds += [numpy.Generator, numpy.RandomState]
    names = [
        f"{module}.{name}"
        for module in sorted(modules)
        for name, value in getattr(sys.modules.get(module), "__dict__", {}).items()
        if type(value) in kinds
    ]
    if names:
        problem = "every worker will draw the same numbers from %s, made before `run` was called"
        log.warning(f"{problem}; seed or make it in an after_fork hook", ", ".join(names))


def prepare(generator: random.Random) -> Repair | None:
    return partial(random.Random.seed, generator) if id(generator) in _unseeded else None


def prepare_numpy(bits: Any) -> Repair | None:
    """For the bit generator beneath a Generator or a RandomState."""
    entropy = getattr(bits._seed_seq, "entropy", None)
    unseeded = isinstance(entropy, int) and hash(entropy) in _drawn
    return bits.__init__ if unseeded and _follows_its_seed(bits) else None


def _follows_its_seed(bits: Any) -> bool:
    """`jumped`, `set_state` and the like put a chosen state into a generator that had no seed."""
    fresh = type(bits)(bits._seed_seq)
    if stream := fresh.state["state"].get("inc"):  # PCG's, which no draw changes
        return bool(stream == bits.state["state"]["inc"])
    upcoming = copy.deepcopy(bits).random_raw(4).tobytes()
    searched = (copy.deepcopy(fresh).random_raw(count).tobytes() for count in SEARCHED_DRAWS)
    return any(upcoming in draws for draws in searched)

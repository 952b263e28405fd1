"""NumPy: each fork draws random numbers of its own."""

import sys


def seed() -> None:
    if random := sys.modules.get("numpy.random"):
        random.seed()

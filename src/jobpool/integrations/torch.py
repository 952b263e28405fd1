"""PyTorch: each fork draws random numbers of its own."""

import sys


def seed() -> None:
    if generator := getattr(sys.modules.get("torch"), "default_generator", None):
        generator.seed()

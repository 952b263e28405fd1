"""The `jobpool` command."""

from jobpool.cli.root import main

__all__ = ["main"]

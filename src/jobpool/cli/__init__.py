"""The `jobpool` command."""

from jobpool.cli.command import main

__all__ = ["main"]

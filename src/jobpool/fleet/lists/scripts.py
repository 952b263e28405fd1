"""The scripts that read and change lists of jobs."""

from functools import cache
from pathlib import Path

from jobpool.queue.scripts import CANCELLING, Script, script

LUA = Path(__file__).with_name("lua")

READ_LIST = script("budget", LUA / "positions", LUA / "read_list")
SCAN_HASH = script("budget", LUA / "scan_hash")
LENGTHS = script(LUA / "lengths")
READ_DELAYED = script("budget", LUA / "positions", LUA / "read_delayed")
READ_FINISHED = script("budget", LUA / "read_finished")


@cache
def removing(name: str, format_file: str | Path) -> Script:
    """One of the scripts that take jobs out, for a format."""
    return script(
        "format", format_file, *CANCELLING, LUA / "positions", LUA / "removal", LUA / name
    )

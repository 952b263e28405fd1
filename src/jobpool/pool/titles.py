"""The process's title in `ps`."""

import sys

if sys.platform == "darwin":
    # There setproctitle calls into system frameworks, which is likely to crash a forked process.

    def getproctitle() -> str:
        return ""

    def setproctitle(title: str) -> None:
        pass

else:
    from setproctitle import getproctitle, setproctitle

__all__ = ["getproctitle", "setproctitle"]

"""`python -m bench.trial SUITE MEASURE SUBJECT` runs one trial and writes figures.json."""

import json
import signal
import sys
from pathlib import Path
from pkgutil import resolve_name

from bench.processes import owning_descendants

TIME_LIMIT = 180


def main(suite: str, measure: str, subject: str) -> None:
    # An exception shows where the trial was, and takes its workers down on the way out.
    for number in signal.SIGALRM, signal.SIGTERM:
        signal.signal(number, signal.default_int_handler)
    signal.alarm(TIME_LIMIT)
    with owning_descendants():
        figures = resolve_name(f"bench.suites.{suite}:{measure}")(subject)
    Path("figures.json").write_text(json.dumps([(*key, value) for key, value in figures.items()]))


if __name__ == "__main__":
    main(*sys.argv[1:])

"""Where the pool's output goes, and what its log lines look like."""

import contextlib
import io
import json
import logging
import os
import sys
from datetime import UTC, datetime

from jobpool.config import redact
from jobpool.daemon.options import Options
from jobpool.integrations.observed_job import JOB_FIELDS, REPORTED
from jobpool.pool import output
from jobpool.pool.log import log, redirect
from jobpool.pool.processes import printable


class Lines(logging.Formatter):
    """One line an event, whatever users' text is in it."""

    def __init__(self, *, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        message = redact(super().format(record)).strip()
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        level, pid = record.levelname.lower(), os.getpid()
        job = {name: str(vars(record)[name]) for name in JOB_FIELDS if name in vars(record)}
        if self._as_json:
            return json.dumps({"time": time, "level": level, "pid": pid, "message": message, **job})
        if "job" in job and not hasattr(record, REPORTED):  # whose message names the job
            message = f"{job['job']}[{job.get('job_id', '')}] {message}"
        return f"{time} jobpool[{pid}] {level}: {printable(message)}"


class ToStandardOutput(logging.Handler):
    """Unlike a StreamHandler, it does not hang with a reader that has stopped."""

    def __init__(self, encoding: str) -> None:
        super().__init__()
        self._encoding = encoding

    def emit(self, record: logging.LogRecord) -> None:
        try:
            line = f"{self.format(record)}\n"
            output.stdout.write(line.encode(self._encoding, errors="backslashreplace"))
        except Exception:
            self.handleError(record)


def fill_closed_streams() -> None:
    """Or the next files opened would get their numbers, and the log would be written into them."""
    for number, name in enumerate(("stdin", "stdout", "stderr")):
        if getattr(sys, f"__{name}__") is None:
            stream = open(os.devnull, "r+")  # noqa: SIM115  (it gets the lowest free number)
            os.set_inheritable(number, True)
            setattr(sys, name, stream)


def set_up_output(options: Options) -> None:
    for stream, path in ((sys.stdout, options.stdout), (sys.stderr, options.stderr)):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(line_buffering=not options.nosync, errors="backslashreplace")
        if path:
            redirect(stream.fileno(), os.path.abspath(path))
    handler: logging.Handler = logging.StreamHandler(sys.stdout)  # a script's stream of its own
    with contextlib.suppress(AttributeError, OSError, ValueError):
        if sys.stdout.fileno() == output.stdout.descriptor:
            handler = ToStandardOutput(sys.stdout.encoding)
    handler.setFormatter(Lines(as_json=options.log_format == "json"))
    log.handlers = [handler]

"""How long commands and imports take, from the start of the process to its end."""

import os
import pty
import subprocess
import sys
from functools import partial
from statistics import median

from bench import ledger, load
from bench.contenders.jobpool import Jobpool
from bench.pool import Pool
from bench.suites import Stats
from bench.suites.wide.sizes import sized

# In an order that leaves a working pool for each.
COMMANDS = [
    *("--version", "check", "check --load", "status", "health", "stacks"),
    *("enqueue bench.work.noop 0", "failed list", "pause", "resume", "reload", "swap"),
    *("scale default 1", "stop"),
]


def status(size: str) -> Stats:
    count, label = sized(size, 100_000, "status with {} jobs waiting")
    jobpool = Jobpool()
    with Pool(jobpool, 2):
        jobpool.send_bulk("noop", load.rows(ledger.issue(count)))
        seconds = median(load.timed(partial(jobpool.run, "status")) for _ in range(3))
    return {(label, "ms"): seconds * 1000}


def commands(size: str) -> Stats:
    count, label = sized(size, 4, "{} workers")
    jobpool = Jobpool()
    with Pool(jobpool, count) as pool:
        pool.release()
        seconds = {"top, to its first output": _first_output(jobpool.command("top"))}
        for command in COMMANDS:
            seconds[command] = load.timed(partial(jobpool.run, *command.split()))
    return {(f"{label}: jobpool {name}", "ms"): took * 1000 for name, took in seconds.items()}


def _first_output(command: list[str]) -> float:
    ours, terminal = pty.openpty()
    with subprocess.Popen(command, stdin=terminal, stdout=terminal) as process:
        os.close(terminal)
        seconds = load.timed(lambda: os.read(ours, 1))
        process.kill()
    return seconds


def imports(size: str) -> Stats:
    count, label = sized(size, 100, "import jobpool and define {} jobs")
    jobs = "".join(f"@app.job()\ndef job{number}(to: str): ...\n" for number in range(count))
    return {
        ("Python with no import", "ms"): _python("pass"),
        ("import jobpool", "ms"): _python("import jobpool"),
        (label, "ms"): _python(f"import jobpool\napp = jobpool.App()\n{jobs}"),
    }


def _python(program: str) -> float:
    run = partial(subprocess.run, [sys.executable, "-c", program], check=True)
    return median(load.timed(run) for _ in range(5)) * 1000

"""Runs a suite's trials in interleaved rounds, against one private Redis."""

import json
import os
import platform
import re
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.metadata import distributions
from pathlib import Path

import redis

from bench.contenders import CONTENDERS, own_packages
from bench.processes import free_port, wait_until
from bench.report import number
from bench.results import OURS, Results
from bench.suites import SUITES

ROOT = Path(__file__).parent.parent


def run(suite: str, plan: dict[str, list[str]], rounds: int) -> Results:
    """`plan` has the subjects of each measure."""
    subjects = list(dict.fromkeys(name for names in plan.values() for name in names))
    command = shlex.join(["python", "-m", "bench", *sys.argv[1:]])
    slow: dict[tuple[str, str], list[str]] = {}  # or failed; with the labels of their rows
    with private_redis() as url:
        results = Results(suite, command, machine(), versions(url, subjects), rounds, subjects)
        for turn in range(rounds):
            for measure, names in plan.items():
                _, slow_after, once = SUITES[suite].measures[measure]
                if once and turn:
                    continue
                # Each round starts elsewhere, so that nobody always runs after the same one.
                for name in names[turn % len(names) :] + names[: turn % len(names)]:
                    if (measure, name) not in slow or results.leads(name, slow[measure, name]):
                        print(f"{turn + 1}/{rounds} {measure} {name}: ", end="", flush=True)
                        labels, seconds = attempt(results, url, measure, name)
                        is_peer = name in CONTENDERS and name != OURS
                        if not labels or (is_peer and seconds > slow_after):
                            slow[measure, name] = labels
    return results


def attempt(results: Results, url: str, measure: str, subject: str) -> tuple[list[str], float]:
    """Run a trial and record it. Returns the labels of its rows, and the seconds that it took."""
    redis.Redis.from_url(url).flushall()
    with tempfile.TemporaryDirectory(prefix="bench-") as directory:
        output = Path(directory, "output.log")
        began = time.monotonic()
        with output.open("wb") as log:
            # Not `run`, which on Ctrl-C kills the trial before that has ended its workers.
            status = subprocess.Popen(
                [sys.executable, "-m", "bench.trial", results.suite, measure, subject],
                cwd=directory,
                env=environment(directory, url, subject),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            ).wait()
        seconds = time.monotonic() - began
        if status:
            print("failed", output.read_text(errors="replace")[-3000:], sep="\n")
            results.failures.append(f"{measure} {subject}")
            return [], seconds
        figures = json.loads(Path(directory, "figures.json").read_text())
    for label, unit, value in figures:
        results.add(subject, label, unit, value)
    print(*(f"{number(value)} ({unit})," for _, unit, value in figures), f"in {seconds:.1f} s")
    return [label for label, _, _ in figures], seconds


def environment(directory: str, url: str, subject: str) -> dict[str, str]:
    """Without the caller's settings for a contender, or for Python, such as not to cache code."""
    foreign = ("JOBPOOL_", "RQ_", "CELERY_", "dramatiq_", "DJANGO_", "PYTHON", "BENCH_")
    return {name: value for name, value in os.environ.items() if not name.startswith(foreign)} | {
        "BENCH_DIRECTORY": directory,
        "BENCH_REDIS": url,
        "REDIS_URL": url,
        "PYTHONPATH": f"{ROOT}{os.pathsep}{own_packages(subject)}",
    }


@contextmanager
def private_redis() -> Iterator[str]:
    port = free_port()
    url = f"redis://127.0.0.1:{port}/0"

    def answers() -> bool:
        with suppress(redis.ConnectionError):
            return bool(redis.Redis.from_url(url).ping())
        return False

    command = ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
    with (
        tempfile.TemporaryDirectory() as directory,
        subprocess.Popen(command, cwd=directory, stdout=subprocess.DEVNULL) as server,
    ):
        try:
            wait_until("Redis answers", answers, seconds=10)
            yield url
        finally:
            server.terminate()


def machine() -> str:
    models = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return f"{len(os.sched_getaffinity(0))} cores of {models[0] if models else platform.machine()}"


def versions(url: str, subjects: list[str]) -> dict[str, str]:
    found = {
        "Python": platform.python_version(),
        "Redis": redis.Redis.from_url(url).info("server")["redis_version"],
    }
    for name in [name for name in subjects if name in CONTENDERS] or [OURS]:
        package = CONTENDERS[name].distribution
        found["redis-py" if package == "redis" else package] = version_of(package, name)
    return found


def version_of(package: str, subject: str) -> str:
    for installed in distributions(name=package, path=[str(own_packages(subject)), *sys.path]):
        return installed.version
    with suppress(FileNotFoundError):
        manifest = ROOT / "bench" / "node_modules" / package / "package.json"
        return str(json.loads(manifest.read_text())["version"])
    sys.exit(f"{package} is not installed: see the Makefile, or use --only")

"""`make demo`: run a pool in a scratch folder, give it work, kill a worker, and stop it."""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from jobs import report, welcome

HERE = Path(__file__).resolve().parent


def jobpool(*arguments: str) -> str:
    command = [sys.executable, "-m", "jobpool", *arguments]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


def show(*arguments: str) -> None:
    print("\n$ jobpool", *arguments)
    print(jobpool(*arguments), end="")


def worker_running(job: str) -> int:
    for _ in range(100):
        for worker in json.loads(jobpool("status", "--json"))["workers"]:
            if worker["job"] == job:
                return worker["pid"]
        time.sleep(0.05)
    raise SystemExit(f"no worker took {job}")


def tour() -> None:
    print("\nThree signups:")
    for handle in [welcome.enqueue(name) for name in ("Ada", "Grace", "Edsger")]:
        print(" ", handle.result(timeout=30))

    print("\nA report, whose worker gets `kill -9` halfway through:")
    handle = report.enqueue("March")
    victim = worker_running(report.name)
    os.kill(victim, signal.SIGKILL)
    print(f"  killed worker {victim}")
    print(" ", handle.result(timeout=30))
    show("status")


def main() -> None:
    # The tour is to touch no Redis but its own, whatever this shell is set up for.
    for name in [name for name in os.environ if name.startswith("JOBPOOL_")]:
        del os.environ[name]
    os.environ["JOBPOOL_ENV"] = "demo"
    with tempfile.TemporaryDirectory(prefix="jobpool-demo-") as folder:
        shutil.copy(HERE / "jobs.py", folder)
        shutil.copy(HERE.parents[1] / "config/pool.example.yml", Path(folder, "pool.yml"))
        os.chdir(folder)
        show("check")
        show("--daemon", "--appname", "demo")
        try:
            tour()
        finally:
            show("stop")


if __name__ == "__main__":
    main()

"""Fetch the installed Celery's source, and run its integration tests once for each worker."""

import argparse
import os
import subprocess
import sys
import tarfile
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from xml.etree import ElementTree

import celery

from support.server import RedisServer

WORKERS = {"stock": [], "pool": ["-p", "celery_suite.plugin"]}
# The other files test result stores, beat or the loader, or start workers of their own.
FILES = [f"t/integration/test_{name}.py" for name in ("canvas", "group_chains", "tasks", "inspect")]
NAMES_OTHER_HOSTS = "test_report_with_multiserver_result_backend"
NEEDS = ["pydantic", "pytest-rerunfailures"]


def fetch(directory):
    """Returns Celery's source. What its tests need goes into `directory`/libraries."""
    source = directory / f"celery-{celery.__version__}"
    if not source.exists():
        pip, wanted = [sys.executable, "-m", "pip", "--quiet"], f"celery=={celery.__version__}"
        download = ["download", "--no-binary", "celery", "--no-deps", "--dest", directory, wanted]
        subprocess.run([*pip, *download], check=True)
        subprocess.run([*pip, "install", "--target", directory / "libraries", *NEEDS], check=True)
        with tarfile.open(f"{source}.tar.gz") as archive:
            archive.extractall(directory, filter="data")
    return source


def run(worker, source, only):
    """Returns how each test has ended."""
    output = source.parent / worker
    server = RedisServer(output).start()
    paths = [source, Path(__file__).parents[1], source.parent / "libraries"]
    env = {name: value for name, value in os.environ.items() if not name.startswith("CELERY_")}
    env |= {"TEST_BROKER": server.url, "TEST_BACKEND": server.url}
    env |= {"REDIS_HOST": "127.0.0.1", "REDIS_PORT": str(server.port), "WORKER_LOGLEVEL": "INFO"}
    env |= {"PYTHONPATH": os.pathsep.join(map(str, paths)), "SUITE_OUTPUT": str(output)}
    command = [sys.executable, "-m", "pytest", "-v", "-p", "celery.contrib.pytest"]
    command += [*WORKERS[worker], "--timeout=300", f"--junitxml={output / 'report.xml'}"]
    command += ["-k", f"({only}) and not {NAMES_OTHER_HOSTS}", *FILES]
    (output / "report.xml").unlink(missing_ok=True)
    try:
        with (output / "pytest.log").open("w") as log:
            subprocess.run(command, cwd=source, env=env, stdout=log, stderr=log, check=False)
    finally:
        server.stop()
    cases = ElementTree.parse(output / "report.xml").iter("testcase")
    return {f"{case.get('classname')}.{case.get('name')}": ending(case) for case in cases}


def ending(case):
    if (skipped := case.find("skipped")) is not None:
        return "expected to fail" if skipped.get("type") == "pytest.xfail" else "skipped"
    return "failed" if {part.tag for part in case} & {"failure", "error"} else "passed"


def main():
    parser = argparse.ArgumentParser(prog="python -m celery_suite", description=__doc__)
    parser.add_argument("--worker", choices=WORKERS, help="only this one")
    parser.add_argument("-k", default="test_", help="only the tests that match, as in pytest")
    parser.add_argument("--directory", type=Path, help="for the source and the logs")
    options = parser.parse_args()
    directory = (options.directory or Path(tempfile.mkdtemp(prefix="celery-suite-"))).resolve()
    source, workers = fetch(directory), [options.worker] if options.worker else list(WORKERS)
    print(f"Celery {celery.__version__}; the logs are in {directory}", flush=True)
    with ThreadPoolExecutor() as threads:
        results = threads.map(lambda worker: run(worker, source, options.k), workers)
    for worker, endings in zip(workers, results, strict=True):
        counts = sorted(Counter(endings.values()).items())
        print(f"{worker}: " + ", ".join(f"{count} {how}" for how, count in counts))
        print(*(f"  {name}\n" for name, how in endings.items() if how == "failed"), sep="", end="")


main()

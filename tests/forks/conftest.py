import contextlib
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
import rq
from forks.libraries import REQUIREMENTS

from support import until
from support.site import title

SETTINGS = {
    "native": "{}",
    "fork_per_job": "{fork_per_job: true}",
    "rq": "{engine: rq}",
    "custom": "{engine: 'jobs:loop'}",
}
SCAFFOLD = Path(__file__).with_name("scaffold.py").read_text()


class Trial:
    """A pool of two workers, whose app has the functions `use()` that it is given by name."""

    def __init__(self, site, engine):
        self.site, self.engine, self._rounds = site, engine, 0
        site.config(f"default: 2\nsettings: {SETTINGS[engine]}")

    def start(self, cases, **env):
        """Each case is a module of its own."""
        for name, code in cases.items():
            self.site.write(f"case_{name}.py", textwrap.dedent(code))
        self.site.app(f"CASES = {list(cases)}\n{SCAFFOLD}")
        self.pool = self.site.start(env=env)

    def on_both_workers(self):
        """Runs a job on each at the same time. Returns for each what the cases have returned."""
        self._rounds += 1
        site, gate = self.site, self._rounds
        for count in (1, 2):
            if self.engine == "rq":
                rq.Queue(connection=site.redis).enqueue("jobs.use_all", gate)
            else:
                site.push("use_all", gate)
            site.await_event("start", gate, count)
        site.open(gate)
        until(lambda: len(site.events("used", gate)) == 2, timeout=60)
        return [event["results"] for event in site.events("used", gate)]

    def stop(self):
        self.site.run("stop")
        with contextlib.suppress(AssertionError):
            until(lambda: not self.site.processes())
        assert [title(process) for process in self.site.processes()] == []


@pytest.fixture(params=SETTINGS)
def trial(request, site):
    return Trial(site, request.param)


@pytest.fixture(scope="session")
def libraries(tmp_path_factory):
    """A folder for PYTHONPATH. TEST_LIBRARIES may name one that has them already."""
    if not (folder := os.environ.get("TEST_LIBRARIES")):
        folder = tmp_path_factory.mktemp("libraries")
        install = ["pip", "install", "--quiet", "--target", folder, *REQUIREMENTS]
        subprocess.run([sys.executable, "-m", *install], check=True)
    return str(folder)

import os
import shutil
import sysconfig
import tempfile
import textwrap
import venv
from pathlib import Path

import pytest

from support import Pool

EXAMPLES = Path(__file__).parents[2] / "examples"
COMMAND = "from jobpool.cli import main\nmain()\n"
REPORT = """
@app.job
def report(label, gate=None):
    if gate:
        hold(gate)
    import dependency, late

    record("report", label, releases=[RELEASE, late.RELEASE, dependency.RELEASE])
"""


class Releases:
    """`releases/NAME`, each with a virtual environment, and a `current` link to one of them."""

    def __init__(self, site):
        self.site, self.current = site, site.path / "current"
        self.jobpool = str(self.current / ".venv/bin/jobpool")
        for name in ("jobs.py", "pool.yml"):
            (site.path / name).unlink()
        (site.path / "shared/log").mkdir(parents=True)

    def add(self, name, more="", config="default: 2"):
        """The environment borrows the tests' packages, and has one of its own."""
        site, folder = self.site, self.site.path / "releases" / name
        constant = f"RELEASE = {name!r}\n"
        site.app(constant + REPORT + textwrap.dedent(more), name=folder / "jobs.py")
        site.write(folder / "late.py", constant)
        site.write(folder / "pool.yml", config)
        venv.create(folder / ".venv", symlinks=True)
        [packages] = folder.glob(".venv/lib/python*/site-packages")
        borrowed = sysconfig.get_path("purelib")
        site.write(packages / "borrowed.pth", f"import site; site.addsitedir({borrowed!r})")
        site.write(packages / "dependency.py", constant)
        command = folder / ".venv/bin/jobpool"
        site.write(command, f"#!{folder}/.venv/bin/python\n{COMMAND}").chmod(0o755)
        return folder

    def link(self, name, *more, **options):
        folder = self.add(name, *more, **options)
        self.current.unlink(missing_ok=True)
        self.current.symlink_to(folder)
        return folder

    def activate(self, name, *command, **options):
        script, release = str(EXAMPLES / "releases/activate"), f"releases/{name}"
        return self.site.run(release, *command, program=script, **options)

    def running(self):
        """The one release from which a new job gets its code, late imports and packages."""
        label = len(self.site.events())
        self.site.push("report", label)
        [name] = set(self.site.await_event("report", label)["releases"])
        return name


@pytest.fixture
def releases(site):
    return Releases(site)


@pytest.fixture
def swap(site):
    """Runs `jobpool swap`, and returns the new manager."""

    def swap(*arguments, **options):
        said = site.run("swap", *arguments, **options).stdout
        assert "has taken over" in said
        return Pool(int(said.split()[1]))

    return swap


@pytest.fixture(params=["swap", pytest.param("hot-swap", marks=pytest.mark.full)])
def deploy(request, site):
    """Starts a daemon, and returns the command that replaces it in one of the two ways.

    They share the takeover, so a test of something in which they differ asks for both itself.
    """
    start = ("--daemon", "--hot-swap", "--pidfile", site.pidfile)

    def begin():
        site.run(*start)
        return ("swap",) if request.param == "swap" else start

    return begin


@pytest.fixture
def short_path():
    """For sockets, whose paths are limited."""
    with tempfile.TemporaryDirectory(dir="/tmp") as path:
        yield Path(path)


@pytest.fixture
def program():
    def find(name):
        path = os.pathsep.join([os.environ["PATH"], "/usr/sbin", "/sbin"])
        return shutil.which(name, path=path) or pytest.skip(f"{name} is not installed")

    return find


@pytest.fixture
def container(site, program):
    """Starts a pool as PID 1 of a new namespace. Returns it once it is ready."""
    unshare = [program("unshare"), "--pid", "--fork", "--kill-child", "--mount-proc"]
    unshare += ["--map-current-user"] if os.geteuid() else []
    if site.run(*unshare[1:], "true", program=unshare[0], status=None).returncode:
        pytest.skip("this user may not make a PID namespace")

    def start(*command, **options):
        outside = site.spawn(*unshare[1:], *command, program=unshare[0], **options)
        site.await_log("pool 1 is ready")
        [first] = outside.children("jobpool-manager")
        return Pool(first, outside.process)

    return start

"""Release 0.1.0 beside the current code. These tests use only what the manual documents."""

import subprocess
import sysconfig
import venv
from pathlib import Path

import pytest

import jobpool

ROOT = Path(__file__).parents[2]
COMMIT_OF_0_1_0 = "09207d54fdf9857b7a1aadf13e8318324cef81f3"
COMMAND = "#!{python}\nimport runpy\nrunpy.run_module('jobpool', run_name='__main__')\n"


class Release:
    """A virtual environment with one jobpool, and the libraries of the one that runs the tests."""

    def __init__(self, path, source):
        self.path, self.package = path, source.resolve() / "jobpool"
        venv.create(path, symlinks=True)
        self.python, self.jobpool = path / "bin/python", path / "bin/jobpool"
        [libraries] = path.glob("lib/python*/site-packages")
        (libraries / "release.pth").write_text(f"{source}\n{sysconfig.get_path('purelib')}\n")
        self.jobpool.write_text(COMMAND.format(python=self.python))
        self.jobpool.chmod(0o755)

    def ran(self, event):
        """Whether the process that recorded this event had imported this release."""
        return Path(event["package"]) == self.package


@pytest.fixture(scope="session")
def old(tmp_path_factory):
    folder = tmp_path_factory.mktemp("0.1.0")
    archive = subprocess.run(
        ["git", "-C", ROOT, "archive", COMMIT_OF_0_1_0, "src"], capture_output=True
    )
    assert archive.returncode == 0, f"these tests need git's full history: {archive.stderr}"
    subprocess.run(["tar", "-xC", folder], input=archive.stdout, check=True)
    release = Release(folder / "venv", folder / "src")
    subprocess.run([release.python, "-m", "compileall", "-q", release.package], check=True)
    return release


@pytest.fixture(scope="session")
def new(tmp_path_factory):
    return Release(tmp_path_factory.mktemp("new"), Path(jobpool.__file__).parents[1])


@pytest.fixture
def site(site):
    site.write("jobs.py", Path(__file__).with_name("app.py").read_text())
    site.env.pop("PYTHONPATH", None)  # it would come before a release's own jobpool
    return site

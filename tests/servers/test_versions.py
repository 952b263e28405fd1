"""The tests of this folder and a short chaos run, on other servers and other redis-py."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = [pytest.mark.full, pytest.mark.timeout(1200)]

TESTS = Path(__file__).parents[1]


def run(*command, **env):
    done = subprocess.run(command, env=os.environ | env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-20_000:] + done.stderr
    return done.stdout


def run_tests(tmp_path, *options, **env):
    chosen = [TESTS / "servers", TESTS / "chaos", "--ignore", __file__]
    apart = ["--basetemp", tmp_path / "tests", "-p", "no:cacheprovider"]
    run(sys.executable, "-m", "pytest", "-q", *chosen, *apart, *options, **env)


@pytest.mark.skipif(not shutil.which("micromamba"), reason="micromamba installs these servers")
@pytest.mark.parametrize("package", ["redis-server=6.2", "redis-server", "valkey-server"])
def test_another_server(tmp_path, package):
    run("micromamba", "create", "-qy", "-p", tmp_path / "build", "-c", "conda-forge", package)
    name, _, version = package.partition("=")
    program = str(tmp_path / "build" / "bin" / name)
    assert f"v={version}" in run(program, "--version")
    without = ["-k", "not cluster_mode"] if version else []  # 6.2 has no --cluster-port
    run_tests(tmp_path, *without, TEST_SERVER=program)


@pytest.mark.parametrize("version", ["5.0.0", "6.4.0", "7.1.0"])
def test_another_redis_py(tmp_path, version):
    path = str(tmp_path / "library")
    run(sys.executable, "-m", "pip", "install", "--target", path, f"redis=={version}")
    path = os.pathsep.join(filter(None, [path, os.environ.get("PYTHONPATH")]))
    found = run(sys.executable, "-c", "import redis; print(redis.__version__)", PYTHONPATH=path)
    assert found.strip() == version
    run_tests(tmp_path, PYTHONPATH=path)

import json
import os
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
TASKS = Path(__file__).with_name("shop_tasks.py").read_text()
SETTINGS = """
import os
INSTALLED_APPS = ["django.contrib.auth", "django.contrib.contenttypes", "shop"]
DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": "db.sqlite3"}}
BACKEND = os.environ.get("BACKEND", "jobpool.django.Backend")
TASKS = {"default": {"BACKEND": BACKEND, "QUEUES": ["default", "mail"]}}
"""
PRELUDE = """
import asyncio, json, django, jobpool
from datetime import timedelta
django.setup()
from django.tasks import default_task_backend as backend
from django.utils import timezone
from shop.tasks import *
def show(value): print(json.dumps(value))
"""


def newer_python():
    found = [shutil.which(f"python3.{minor}") for minor in range(12, 20)]
    found += Path.home().glob(".pyenv/versions/3.1[2-9].*/bin/python")
    for python in filter(None, found):
        if subprocess.run([python, "-V"], capture_output=True).returncode == 0:  # a shim may not
            return python
    return pytest.skip("Django 6 needs Python 3.12")


@pytest.fixture(scope="session")
def programs(tmp_path_factory):
    """The `bin` of an environment with Django 6: TEST_DJANGO_BIN, this one, or a new one."""
    if "TEST_DJANGO_BIN" in os.environ:
        return Path(os.environ["TEST_DJANGO_BIN"])
    if sys.version_info >= (3, 12):
        return Path(sys.executable).parent
    path = tmp_path_factory.mktemp("venv")
    subprocess.run([newer_python(), "-m", "venv", path], check=True)
    install = ["install", "--quiet", "--editable", ROOT, "django>=6.1", "pytest-django"]
    subprocess.run([path / "bin/pip", *install], check=True)
    return path / "bin"


class Project:
    """A Django project with one app, `shop`, and no jobs.py."""

    def __init__(self, site, programs):
        self.site, self.programs = site, programs
        (site.path / "jobs.py").unlink()
        site.env["DJANGO_SETTINGS_MODULE"] = "settings"
        site.config('"default,mail": 1')
        site.write("shop/__init__.py", "")
        self.settings()
        self.tasks()
        site.run("-m", "django", "migrate", program=programs / "python")

    def settings(self, more=""):
        self.site.write("settings.py", SETTINGS + textwrap.dedent(more))

    def tasks(self, more=""):
        self.site.write("shop/tasks.py", f"{TASKS}\nimport jobpool\n{textwrap.dedent(more)}")

    def start(self, *arguments):
        return self.site.start(*arguments, program=self.programs / "jobpool")

    def command(self, *arguments, **options):
        return self.site.run(*arguments, program=self.programs / "jobpool", **options)

    def python(self, code, **options):
        """Run code as a view would. Returns the values that it passes to `show`."""
        code = PRELUDE + textwrap.dedent(code)
        done = self.site.run("-c", code, program=self.programs / "python", **options)
        return [json.loads(line) for line in done.stdout.splitlines()]

    def signals(self, id):
        """By kind, since a worker may be quicker than the producer's own signal."""
        kinds = ("enqueued", "started", "finished")
        return [(e["kind"], e["seen"]) for kind in kinds for e in self.site.events(kind, id)]


@pytest.fixture
def project(site, programs):
    return Project(site, programs)

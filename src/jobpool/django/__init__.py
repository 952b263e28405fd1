"""A back end for Django's task API, named in `TASKS` as `jobpool.django.Backend`."""

from importlib.util import find_spec

if not find_spec("django.tasks"):
    raise ImportError("jobpool.django needs Django 6, which needs Python 3.12")

from jobpool.django.backend import Backend
from jobpool.django.task import Task

__all__ = ["Backend", "Task"]

"""Django's tasks are counted by their own names."""

import pytest

from jobpool.queue.client import Client
from jobpool.queue.history import read_job_figures
from support import until


@pytest.mark.full
@pytest.mark.timeout(300)
def test_each_task_has_its_figures(project, site):
    project.start()
    project.python("echo.enqueue(), decline.enqueue()")

    def failures():
        figures = read_job_figures(Client(site.server.url, "resque"))
        return {name: each.failures for name, each in figures.items() if name.startswith("shop.")}

    until(lambda: failures() == {"shop.tasks.echo": 0, "shop.tasks.decline": 1})

"""What a pool publishes of Django's tasks, for the dashboard to mask their secrets by."""

import pytest

from jobpool import Fleet
from support import until


@pytest.mark.full
@pytest.mark.timeout(300)
def test_the_published_parameters_are_the_tasks_own_without_its_context(project, site):
    project.start()
    published = until(Fleet(site.server.url, "resque").parameters)
    assert published["shop.tasks.greet"].names == ("name", "times")
    assert published["shop.tasks.greet"].required == 1
    assert published["shop.tasks.introspect"].names == ("word",)

"""A Celery pool publishes itself, and counts its tasks by name."""

import signal

import pytest

from jobpool.queue.client import Client
from jobpool.queue.history import read_job_figures
from jobpool.queue.pools import read_pools
from support import Pool, until


@pytest.mark.full
def test_tasks_are_shown_and_counted_once_however_they_end(project):
    client = Client(project.server.url, "resque")
    project.start()
    id = project.client("""
        add.delay(1, 2), fail.delay("no")
        print(hold.delay("killed").id)
    """)
    worker = Pool(project.await_event("start", "killed")["pid"])

    def running():
        return [(j.name, j.id) for p in read_pools(client) for w in p.workers for j in w.jobs]

    def counts():
        return {name: (f.attempts, f.failures) for name, f in read_job_figures(client).items()}

    until(lambda: running() == [("tasks.hold", id)])
    assert [store.engine for store in read_pools(client)[0].stores] == ["celery"]
    worker.signal(signal.SIGKILL)
    until(lambda: len(project.failures()) == 2)
    project.run("stop")
    failed = dict.fromkeys(("tasks.fail", "tasks.hold"), (1, 1))
    assert counts() == {"tasks.add": (1, 0), **failed}

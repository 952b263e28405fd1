"""examples/arq, with real arq and the redis-py 5 that it pins."""

import re
import shutil
import signal
from pathlib import Path

import pytest

from support import holds_for, until

pytestmark = [pytest.mark.full, pytest.mark.timeout(900)]

ENQUEUE = """
import asyncio, sys, arq, tasks
async def main():
    redis = await arq.create_pool(tasks.WorkerSettings.redis_settings)
    await redis.enqueue_job("nap", float(sys.argv[2]), _job_id=sys.argv[1])
asyncio.run(main())
"""


@pytest.fixture
def programs(site, environment):
    shutil.copytree(Path(__file__).parents[2] / "examples/arq", site.path, dirs_exist_ok=True)
    site.env["JOBPOOL_SHUTDOWN_TIMEOUT"] = "0.2"
    return environment("arq", "rq")


def test_a_backlog_runs_once_through_a_reload_a_swap_and_a_burst(site, programs):
    version = site.run("-c", "import redis; print(redis.VERSION[0])", program=programs / "python")
    assert version.stdout == "5\n"
    site.start(program=programs / "jobpool")
    for command in ("reload", "swap", "stop"):
        site.run("tasks.py", program=programs / "python")
        site.run(command, program=programs / "jobpool")
    site.run("tasks.py", program=programs / "python")
    output = site.run("--burst", program=programs / "jobpool").stdout + site.log()
    for word in ("begins", "ends"):
        jobs = re.findall(rf"([0-9a-f]{{32}}) {word}", output)
        assert len(jobs) == len(set(jobs)) == 120


def test_pause_abort_and_the_deadline_of_term(site, programs):
    def enqueue(name):
        site.run("-c", ENQUEUE, name, 600, program=programs / "python")

    pool = site.start(program=programs / "jobpool")
    enqueue("aborted")
    site.await_log("aborted begins")
    pool.signal(signal.SIGUSR1)
    until(lambda: b"aborted by signal USR1" in (site.redis.get("arq:result:aborted") or b""))

    pool.signal(signal.SIGUSR2)
    pool.await_workers(2, "Paused")
    enqueue("long")
    holds_for(0.3, lambda: "long begins" not in site.log())
    pool.signal(signal.SIGCONT)
    site.await_log("long begins")
    pool.signal(signal.SIGTERM)
    assert pool.wait() == 0
    assert site.redis.zrange("arq:queue", 0, -1) == [b"long"]
    assert not site.redis.exists("arq:in-progress:long")


def test_rq_and_native_groups_beside_it_on_redis_py_5(site, programs, current_rq):
    site.app()
    site.write("arq_tasks.py", (Path(__file__).parents[2] / "examples/arq/tasks.py").read_text())
    site.write(
        "engine.py", (site.path / "engine.py").read_text().replace("from tasks", "from arq_tasks")
    )
    current_rq.tasks()
    site.config("""
        "arq:queue": 1
        default: 1
        old: 1
        settings:
          groups: {"arq:queue": {engine: "engine:run", concurrency: 30}, old: {engine: rq}}
    """)
    site.run("arq_tasks.py", program=programs / "python")
    site.push("note", "native")
    current_rq.ask("queue('old').enqueue('tasks.note', 'rq').id")
    assert site.run("--burst", program=programs / "jobpool").stdout.count(" ends") == 30
    assert sorted(site.values("note")) == ["native", "rq"]

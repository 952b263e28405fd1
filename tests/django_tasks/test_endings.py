"""`task_finished` agrees with the result, whatever a task makes of its interruption."""

import signal
import sys

import pytest

pytestmark = [] if sys.version_info >= (3, 12) else [pytest.mark.full, pytest.mark.timeout(300)]

TASKS = """
    def answer(how):
        if how == "raise":
            raise KeyError("in its place")
        if how == "snooze":
            raise jobpool.Snooze(0)
        return "swallowed"

    def catching(how):
        try:
            time.sleep(60)
        except BaseException:
            return answer(how)

    async def acatching(how):
        try:
            await asyncio.sleep(60)
        except BaseException:
            return answer(how)

    RETRIED = {"timeout": 0.3, "retries": 1, "retry_on": jobpool.JobTimeout, "backoff": [0]}

    @task(**RETRIED)
    def plain(how):
        return catching(how)

    @task(**RETRIED)
    async def asynchronous(how):
        return await acatching(how)

    @task
    def untimed(how):
        (SITE / how).touch()
        return catching(how)
"""


def assert_agrees(project, id, result):
    [seen] = [seen for kind, seen in project.signals(id) if kind == "finished"]
    assert {name: seen[name] for name in result} == result


def test_a_task_that_catches_its_timeout(project):
    project.tasks(TASKS)
    project.site.config("default: 3")
    project.start()
    results = project.python("""
        ways = ("return", "raise", "snooze")
        for result in [each.enqueue(how) for each in (plain, asynchronous) for how in ways]:
            show([result.id, describe(finished(result))])
    """)
    for id, result in results:
        assert (result["status"], result["attempts"]) == ("FAILED", 2)
        assert_agrees(project, id, result)


def test_a_task_that_catches_its_cancellation_or_a_stop(project):
    project.tasks(TASKS)
    project.site.config("default: 1\nsettings: {shutdown_timeout: 0.1}")
    pool = project.start()
    id, cancelled, stopped = project.python("""
        def running(how):
            result = untimed.enqueue(how)
            while not (SITE / how).exists():
                time.sleep(0.01)
            return result

        result = running("raise")
        backend.app.find(result.id).cancel()
        show(result.id), show(describe(finished(result))), show(running("return").id)
    """)
    [seen] = [seen for kind, seen in project.signals(id) if kind == "finished"]
    for told in (seen, cancelled):
        assert (told["status"], [error[1] for error in told["errors"]]) == (
            "FAILED",
            ["JobCancelled"],
        )
    pool.signal(signal.SIGTERM)
    pool.wait()
    assert project.python(f"show(untimed.get_result({stopped!r}).status)") == ["READY"]
    assert not project.site.events("finished", stopped)


def test_a_slow_receiver_does_not_time_a_finished_task_out(project):
    project.tasks("""
        @task(timeout=2)
        def quick():
            return "done"

        @receiver(task_finished)
        def slow(**_):
            time.sleep(2.2)
    """)
    project.start()
    id, result = project.python("r = quick.enqueue(); show(r.id); show(describe(finished(r)))")
    assert result["status"] == "SUCCESSFUL"
    assert_agrees(project, id, result)

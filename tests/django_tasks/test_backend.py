"""Django's task API on a real pool."""

import re
import signal
import sys
from pathlib import Path

import pytest

from support import until

pytestmark = [] if sys.version_info >= (3, 12) else [pytest.mark.full, pytest.mark.timeout(300)]

CALLS = """
    from django.db.models import IntegerChoices, TextChoices
    from django.utils.safestring import mark_safe
    Size, Rank = TextChoices("Size", "BIG"), IntegerChoices("Rank", "FIRST")
    for call in [
        lambda: echo.enqueue(1, (2.5, None), b"bytes", queue={"a": range(2)}, self_=True),
        lambda: echo.enqueue(Size.BIG, Rank.FIRST, mark_safe("<b>"), {"_kwargs": {}}),
        lambda: greet.enqueue("é", times=2),
        lambda: greet.enqueue(2, "not as annotated"),
        lambda: greet.enqueue(),
        lambda: echo.using(queue_name="mail").enqueue(),
        decline.enqueue,
        leave.enqueue,
        unstorable.enqueue,
        lambda: introspect.enqueue("word"),
        count_groups.enqueue,
        lambda: asyncio.run(divide.aenqueue(4)),
        lambda: divide.enqueue(0),
        lambda: echo.enqueue(timezone.now()),
        lambda: echo.enqueue(b"\\xff"),
        lambda: echo.using(queue_name="unlisted").enqueue(),
    ]:
        try:
            result = finished(call())
        except Exception as error:
            show([None, repr(error)])
        else:
            times = [getattr(result, name) for name in TIMES]
            assert times == sorted(times) and abs(timezone.now() - times[0]).seconds < 60
            show([result.id, describe(result)])
"""


@pytest.mark.parametrize("use_tz", [True, False])
def test_results_signals_and_errors_are_those_of_the_immediate_back_end(project, use_tz):
    def outcomes(**env):
        results = project.python(CALLS, env=env)
        return [(result, id and project.signals(id)) for id, result in results]

    project.settings(f"USE_TZ = {use_tz}")
    project.start()
    immediate = outcomes(BACKEND="django.tasks.backends.immediate.ImmediateBackend")
    assert not project.site.redis.get("resque:stat:processed")
    assert outcomes() == immediate

    result, signals = immediate[6]
    assert result["errors"][0][0] == "shop.tasks.Declined"
    assert [(kind, seen["status"], seen["handling"]) for kind, seen in signals] == [
        ("enqueued", "READY", "NoneType"),
        ("started", "RUNNING", "NoneType"),
        ("finished", "FAILED", "Declined"),
    ]


def test_a_result_is_fetched_by_id_in_each_state(project):
    project.tasks("""
        @task
        def hold():
            while not (SITE / "gate-a").exists():
                time.sleep(0.01)
            return "let go"
    """)
    [id] = project.python("show(hold.enqueue().id)")

    def fetched():
        [result] = project.python(f"show(describe(asyncio.run(hold.aget_result({id!r}))))")
        return result["status"], result["attempts"], result["times"], result["value"]

    assert fetched() == ("READY", 0, [True, None, None, None], None)
    [worker] = project.start().workers()
    project.site.await_event("started", id)
    assert fetched() == ("RUNNING", 1, [True, True, True, None], None)
    project.site.open("a")
    until(lambda: project.site.redis.get("resque:stat:processed"))
    assert fetched() == ("SUCCESSFUL", 1, [True] * 4, "let go")

    worker_ids, *refusals = project.python(f"""
        show(backend.get_result({id!r}).worker_ids)
        other = jobpool.App().job(name="other", keep_result=60)(print).enqueue().id
        for id in [{id!r}, "unknown", "", None, other]:
            try:
                echo.get_result(id)
            except Exception as error:
                show(type(error).__name__)
    """)
    assert f":{worker}:" in worker_ids[0]
    assert refusals == ["TaskResultMismatch", *["TaskResultDoesNotExist"] * 4]


@pytest.mark.parametrize("use_tz", [True, False])
def test_run_after(project, use_tz):
    project.settings(f"USE_TZ = {use_tz}")
    project.start()
    assert project.python("""
        soon, later = (timezone.now() + timedelta(seconds=n) for n in (0.5, 1800))
        waits = echo.using(run_after=later).enqueue()
        show(finished(echo.using(run_after=soon).enqueue()).started_at >= soon)
        waits = echo.get_result(waits.id)
        show([waits.status, waits.task.run_after == later])
    """) == [True, ["READY", True]]


def test_a_task_takes_the_options_of_a_job(project):
    project.tasks("""
        @task(takes_context=True, retries=3, retry_on=(OSError,), backoff=[0], keep_result=90)
        def flaky(context, last):
            if context.attempt < 3:
                raise [ConnectionError, TimeoutError][context.attempt - 1]
            return 1 / last

        @task(timeout=0.1, retries=1, backoff=[0])
        async def slow():
            await asyncio.sleep(60)
    """)
    project.start()
    ids = project.python("""
        for result in [flaky.enqueue(1), flaky.using(queue_name="mail").enqueue(0), slow.enqueue()]:
            show([result.id, describe(finished(result))])
    """)
    errors = [[error[1] for error in result["errors"]] for _, result in ids]
    assert errors == [
        ["ConnectionError", "TimeoutError"],
        ["ConnectionError", "TimeoutError", "ZeroDivisionError"],
        ["JobTimeout", "JobTimeout"],
    ]
    for id, result in ids:
        kinds, seen = zip(*project.signals(id), strict=True)
        assert kinds == ("enqueued", *["started"] * result["attempts"], "finished")
        assert {name: seen[-1][name] for name in result} == result
    assert [result["status"] for _, result in ids] == ["SUCCESSFUL", "FAILED", "FAILED"]
    assert seen[-1]["handling"] == "JobTimeout"
    assert 0 < project.site.redis.ttl(f"resque:jobpool:record:{ids[0][0]}") <= 90


def test_a_task_takes_a_limit(project):
    project.tasks("""
        import jobpool

        @task(takes_context=True, limit=jobpool.Limit("partner", rate="1/h", per="tenant"))
        def deliver(context, event: int, tenant: str):
            return tenant
    """)
    project.start()
    states = project.python("""
        first, second = deliver.enqueue(1, "a"), deliver.enqueue(2, tenant="a")
        show([finished(first).return_value, finished(deliver.enqueue(1, "b")).return_value])
        show(backend.app.find(second.id).status().waits_for)
    """)
    assert states == [["a", "b"], "the rate of limit partner for tenant=a"]


def test_what_the_back_end_cannot_honour_is_refused(project):
    refusals = project.python("""
        def job(): pass
        for attempt in [
            lambda: echo.using(priority=1),
            lambda: task(retries=-1)(job),
            lambda: task(keep_result=0)(job),
            lambda: task(retrys=1)(job),
            lambda: echo.enqueue({1: 2}),
        ]:
            try:
                attempt()
            except Exception as error:
                show(f"{type(error).__name__}: {error}")
    """)
    causes = ["InvalidTask.*priority", "InvalidTask.*job: retries", "InvalidTask.*keep_result"]
    for refusal, cause in zip(refusals, [*causes, "retrys", "BadPayload.*key"], strict=True):
        assert re.search(cause, refusal)
    assert not project.site.redis.keys()


def test_only_tasks_run_whoever_enqueues_them(project):
    site = project.site
    for name in ("not_a_task", "echo"):
        site.redis.rpush("resque:queue:default", f'{{"class":"shop.tasks.{name}","args":[]}}')
    project.start()
    assert site.await_event("finished")["seen"]["status"] == "SUCCESSFUL"
    assert "no job is named shop.tasks.not_a_task" in site.log()
    assert not (site.path / "ran").exists()
    assert "abab" in project.command("enqueue", "shop.tasks.greet", '"ab"', 2, "--wait").stdout


def test_endings_that_are_no_exception_of_the_task(project):
    project.tasks("""
        @task
        def crash():
            os.kill(os.getpid(), 9)

        @task
        async def wait():
            await asyncio.sleep(60)
    """)
    project.site.config("default: 1\nsettings: {shutdown_timeout: 0.1}")
    pool = project.start()
    crashed, cancelled, waits = project.python("""
        show(describe(finished(crash.enqueue())))
        result = echo.using(run_after=timezone.now() + timedelta(hours=1)).enqueue()
        backend.app.find(result.id).cancel()
        show(describe(finished(result)))
        show(wait.enqueue().id)
    """)
    assert (crashed["status"], crashed["attempts"]) == ("FAILED", 3)
    assert "WorkerDied" in crashed["errors"][-1][2]
    seen = project.site.await_event("finished")["seen"]
    assert seen == crashed | {"handling": "JobFailed"}
    assert (cancelled["status"], cancelled["errors"][0][1]) == ("FAILED", "JobCancelled")

    project.site.await_event("started", waits)
    pool.signal(signal.SIGTERM)
    pool.wait()
    assert project.python(f"show(wait.get_result({waits!r}).status)") == ["READY"]
    assert not project.site.events("finished", waits)


JOBS = """
    import jobpool
    app = jobpool.App({})
    app.on_enqueue(lambda job: job.headers.update(hooked=True))
    plain = app.job(name="plain", keep_result=60)(lambda: "a job")
"""


def test_tasks_and_jobs_share_a_pool_and_a_second_alias_reaches_it(project):
    project.site.write("jobs.py", JOBS.format(""))
    project.settings("""
        TASKS["pool"] = TASKS["default"]
        TASKS["default"] = {"BACKEND": "django.tasks.backends.dummy.DummyBackend", "QUEUES": []}
    """)
    project.start()
    assert project.python("""
        import jobs
        result = finished(greet.using(backend="pool").enqueue("a task"))
        show([jobs.plain.enqueue().result(30), result.return_value])
        show(result.task.get_result(result.id).backend)
    """) == [["a job", "a task"], "pool"]


def test_an_app_with_a_redis_of_its_own_must_be_named(project):
    project.site.write("jobs.py", JOBS.format("namespace='other'"))
    assert '"APP": "jobs.app"' in project.command("--burst", status=2).stderr
    project.settings('TASKS["default"]["OPTIONS"] = {"APP": "jobs.app"}')
    project.start()
    assert project.python("""
        result = finished(echo.enqueue())
        show([result.status, backend.app.find(result.id).status().headers])
    """) == [["SUCCESSFUL", {"hooked": True}]]
    assert not project.site.redis.keys("resque:*")


def test_tasks_are_tested_as_jobs_are(project):
    test = """
        import pytest
        from django.contrib.auth.models import Group
        from shop import tasks

        def test_it(db, jobpool_queue):
            Group.objects.create(name="only in this transaction")
            counted, declined = tasks.count_groups.enqueue(), tasks.decline.enqueue()
            assert jobpool_queue.jobs[0].name == "shop.tasks.count_groups"
            with pytest.raises(tasks.Declined):
                jobpool_queue.drain()
            assert tasks.finished(counted).return_value == [1, 1]
            assert "KeyError: 'card'" in tasks.finished(declined).errors[0].traceback
    """
    project.site.write("test_it.py", test)
    assert (
        "1 passed" in project.site.run("-m", "pytest", program=project.programs / "python").stdout
    )
    assert not project.site.redis.keys()


def test_the_manuals_tasks_run(project):
    page = (Path(__file__).parents[2] / "docs/django.md").read_text()
    blocks = re.findall(
        r"```python\n# (\S+)\n(.*?)```", page.partition("## Django's task")[2], re.S
    )
    files = dict(blocks)
    project.settings(files["settings.py"])
    project.site.write("shop/tasks.py", files["shop/tasks.py"])
    project.start()
    project.python(files["producer.py"])
    project.site.await_log("invoice 7")


@pytest.mark.parametrize("preload", [True, False])
def test_a_task_of_a_views_module_runs_in_a_burst(project, preload):
    views = "from django.tasks import task\nurlpatterns = []\n@task\ndef ping(): return 'pong'"
    project.site.write("views.py", views)
    project.settings("ROOT_URLCONF = 'views'")
    project.site.config(f"default: 1\nsettings: {{preload: {preload}}}")
    [id] = project.python("import views; show(views.ping.enqueue().id)")
    project.command("--burst")
    assert project.python(f"import views; show(views.ping.get_result({id!r}).return_value)") == [
        "pong"
    ]


@pytest.mark.parametrize("fork_per_job", [False, True])
def test_a_task_that_is_killed_for_its_timeout_finishes_once(project, fork_per_job):
    project.site.config(f"default: 1\nsettings: {{fork_per_job: {fork_per_job}}}")
    project.tasks("""
        @task(timeout=2)  # enough for it to begin
        def stubborn():
            while True:
                try:
                    time.sleep(60)
                except BaseException:
                    pass
    """)
    project.start()
    [result] = project.python("show(describe(finished(stubborn.enqueue())))")
    assert "JobTimeout" in result["errors"][0][2]
    assert project.site.await_event("finished")["seen"] == result | {"handling": "JobFailed"}
    assert len(project.site.events("finished")) == 1

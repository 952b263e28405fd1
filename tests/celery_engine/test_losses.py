"""What becomes of a task whose worker is stopped or lost."""

import os
import signal

import pytest

from support import holds_for, until

full = pytest.mark.full
KILLERS = """
import ctypes, signal, sys

@app.task(acks_late=True, reject_on_worker_lost=True, bind=True)
def poison(self):
    note("poison", self.request.delivery_info["redelivered"])
    ctypes.string_at(0)

@app.task
def exits():
    sys.exit(3)

@app.task(time_limit=0.1)
def deaf():
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGALRM, signal.SIGURG})
    time.sleep(600)

@app.task(acks_late=True, reject_on_worker_lost=True)
def dies_after_success():
    note("ran")
    signals.task_postrun.connect(lambda **_: os._exit(1), weak=False)
    return "stored"
"""


def send(project, task, gate):
    """Have a worker begin a task whose id is its gate. Returns that worker."""
    project.client(f"{task}.apply_async([{gate!r}], task_id={gate!r}, link_error=errback.s())")
    return project.await_event("start", gate)["pid"]


def await_result(project, id):
    result = until(lambda: project.result(id))
    return result["result"]["exc_type"] if result["status"] == "FAILURE" else result["result"]


def kill_all(project):
    """As a host's death: no process sees another's."""
    processes = project.processes()
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for process in processes:
            process.send_signal(number)


@pytest.mark.usefixtures("each_celery")
def test_a_killed_worker_costs_no_task_and_repeats_none_unasked(project):
    project.pool("celery: 3")
    project.start()
    project.client("""
        chord([hold.s("once").set(task_id="once")])(total.s().set(task_id="chord"))
        hold_late.apply_async(["late"], task_id="late", link_error=errback.s())
        hold_again.apply_async(["again"], task_id="again", priority=5)
    """)
    for gate in ("once", "late", "again"):
        os.kill(project.await_event("start", gate)["pid"], signal.SIGKILL)

    assert await_result(project, "once") == await_result(project, "late") == "WorkerLostError"
    assert await_result(project, "chord") == "ChordError"
    project.await_event("start", "again", count=2)
    project.open("once", "late", "again")
    assert await_result(project, "again") == "again"
    assert sorted(project.values("start")) == ["again", "again", "late", "once"]
    assert project.values("errback") == ["WorkerLostError"]

    until(lambda: len(project.failures()) == 2)
    listed = project.run("failed", "list").stdout
    assert "tasks.hold_late" in listed and "killed by SIGKILL" in listed
    project.run("failed", "retry", "late")
    until(lambda: project.result("late")["status"] == "SUCCESS")


@full
@pytest.mark.usefixtures("each_celery")
def test_tasks_that_end_their_workers(project):
    project.tasks(KILLERS)
    project.pool("celery: 2")
    project.start()
    project.client("""
        for task in (deaf, poison, exits, dies_after_success):
            task.apply_async(task_id=task.__name__, link_error=errback.s())
    """)

    assert await_result(project, "deaf") == "TimeLimitExceeded"
    assert await_result(project, "poison") == await_result(project, "exits") == "WorkerLostError"
    assert await_result(project, "dies_after_success") == "stored"
    until(lambda: len(project.failures()) == 3)
    assert (
        project.values("poison")[:3] == [False, True, True] and len(project.events("poison")) <= 6
    )
    assert len(project.events("ran")) == 1
    assert sorted(project.values("errback")) == ["TimeLimitExceeded", *["WorkerLostError"] * 2]
    (hung,) = (each for each in project.failures() if each["exception"] == "TimeLimitExceeded")
    assert hung["backtrace"][0].endswith("in deaf")


@full
@pytest.mark.parametrize("restart", ["here", "elsewhere"])
def test_after_the_death_of_a_host_only_acks_late_runs_again(project, restart):
    project.pool("celery: 2", recover_after=1)
    project.start()
    send(project, "hold", "once"), send(project, "hold_late", "late")
    kill_all(project)
    project.open("once", "late")
    project.start(*(["--run-dir", project.path / "other"] if restart == "elsewhere" else []))

    assert await_result(project, "late") == "late"
    assert await_result(project, "once") == "WorkerLostError"
    assert sorted(project.values("start")) == ["late", "late", "once"]
    assert [each["payload"]["class"] for each in until(project.failures)] == ["tasks.hold"]


@full
def test_term_lets_a_task_finish(project):
    pool = project.start()
    send(project, "hold", "a")
    pool.signal(signal.SIGTERM)
    holds_for(0.5, lambda: pool.process.poll() is None)
    project.open("a")
    assert pool.wait() == 0
    assert project.result("a")["status"] == "SUCCESS"
    assert '"shutdown_timeout": 25' not in project.run("check", "--json").stdout


@full
def test_at_a_stated_deadline_only_acks_late_goes_back(project):
    project.pool("celery: 2", shutdown_timeout=0.1)
    pool = project.start()
    send(project, "hold", "once"), send(project, "hold_late", "late")
    pool.signal(signal.SIGTERM)
    assert pool.wait() == 0

    assert await_result(project, "once") == "WorkerLostError"
    assert [each["payload"]["class"] for each in project.failures()] == ["tasks.hold"]
    (waiting,) = project.redis.lrange("celery", 0, -1)
    assert b"tasks.hold_late" in waiting and project.result("late") is None


SLOW_TO_COUNT = """
@app.task
def member(again=False, inner=False):
    if inner:
        return 0
    if again:  # the return of an inner call is not the task's
        member(inner=True)
        return wait_for("count")
    count = app.backend.on_chord_part_return

    def slowly(*args, **kwargs):
        wait_for("count")
        count(*args, **kwargs)

    app.backend.on_chord_part_return = slowly
    return 1
"""


@full
@pytest.mark.parametrize("has_returned", [True, False])
def test_a_stop_lets_a_task_that_has_returned_complete_its_chord(project, has_returned):
    project.tasks(SLOW_TO_COUNT)
    project.pool(shutdown_timeout=0.1)
    pool = project.start()
    header = f"[member.s({not has_returned}), add.s(1, 1).set(queue='other')]"
    project.client(f"chord({header})(total.s().set(task_id='body'))")
    project.await_event("start", "count")
    pool.signal(signal.SIGTERM)
    if has_returned:
        holds_for(1, lambda: pool.process.poll() is None)
        project.open("count")
    assert pool.wait() == 0
    assert "was killed" not in project.log()

    project.pool('"celery,other": 1')
    project.start()
    assert until(lambda: project.result("body"))["status"] == (
        "SUCCESS" if has_returned else "FAILURE"
    )


@full
def test_only_a_worker_unpickles(project):
    project.env["C_FORCE_ROOT"] = "1"
    witness = "class Witness:\n    def __reduce__(self): return note, ('unpickled',)"
    more = f"{witness}\n@app.task\ndef takes(_): wait_for('a')"
    project.tasks(more, task_serializer="pickle", accept_content=["pickle", "json"])
    pool = project.start()
    project.client("takes.apply_async([Witness()], task_id='a')")
    first = project.await_event("start")["pid"]
    os.kill(first, signal.SIGKILL)
    until(project.failures)
    assert "tasks.takes" in project.run("failed", "show").stdout
    project.run("status")

    (second,) = pool.workers()
    assert [event["pid"] for event in project.events("unpickled")] == [first, second]


@pytest.mark.usefixtures("each_celery")
def test_only_tasks_that_bear_a_second_run_are_prefetched(project):
    project.tasks("""
        import redis
        client = redis.Redis.from_url(os.environ["REDIS_URL"])

        def count_held():
            (key,) = client.keys("celery-jobpool:jobpool:held:*")
            note("held", [client.hlen(key), sum(b"tasks.early" in v for v in client.hvals(key))])

        @app.task(acks_late=True, ignore_result=True)
        def late(look=False):
            if look: count_held()

        @app.task(ignore_result=True)
        def early(look=False):
            if look: count_held()
    """)
    project.client("""
        for task in (late, early):
            for n in range(200):
                task.delay(n % 40 == 39)
    """)
    project.run("--burst")

    held = project.values("held")
    assert len(held) == 10 and not project.redis.exists("celery")
    assert max(count for count, _ in held[:5]) > 1
    assert [early for _, early in held] == [0] * 5 + [1] * 5


@full
def test_an_aborted_task_does_not_run_again(project):
    project.start()
    os.kill(send(project, "hold_again", "a"), signal.SIGUSR1)
    assert await_result(project, "a") == "WorkerLostError"
    assert "aborted" in until(project.failures)[0]["error"]
    assert project.values("start") == ["a"]


@full
def test_a_task_whose_result_cannot_be_stored_is_kept(project, new_server):
    store = new_server().start()
    project.tasks(result_backend=store.url)
    pool = project.start()
    worker = send(project, "hold", "a")
    store.client.config_set("maxmemory", 1)
    project.open("a")

    (failure,) = until(project.failures)
    assert failure["payload"]["class"] == "tasks.hold" and "maxmemory" in failure["error"]
    assert pool.workers() == {worker}


@full
@pytest.mark.parametrize("ending", ["killed", "timed out"])
def test_a_loss_is_stored_once_the_result_store_is_back(project, new_server, ending):
    store = new_server().start()
    project.tasks(result_backend=store.url, task_time_limit=3 if ending == "timed out" else None)
    project.start()
    project.client("""
        member = hold.s("a").set(task_id="a").on_error(errback.s())
        chord([member])(total.s().set(task_id="chord"))
    """)
    worker = project.await_event("start", "a")["pid"]
    store.client.config_set("maxmemory", 1)
    if ending == "killed":
        os.kill(worker, signal.SIGKILL)
    project.await_log("the result store has not taken the end of tasks.hold[a]")
    store.client.config_set("maxmemory", 0)

    (failure,) = until(project.failures)
    error = "WorkerLostError" if ending == "killed" else "TimeLimitExceeded"
    assert failure["exception"] == error and project.values("errback") == [error]
    assert error.encode() in store.client.get("celery-task-meta-a")
    assert b"ChordError" in store.client.get("celery-task-meta-chord")
    assert project.values("start") == ["a"]


@full
@pytest.mark.usefixtures("each_celery")
def test_a_task_cannot_swallow_its_time_limit(project):
    project.tasks("""
        class Wrapping(app.Task):
            def __call__(self, *args):
                return super().__call__(*args)

        def swallow(then):
            try:
                time.sleep(60)
            except BaseException:
                return 1 / then

        plain = app.task(swallow, name="plain", time_limit=0.1)
        wrapped = app.task(swallow, name="wrapped", time_limit=0.1, base=Wrapping)
    """)
    project.start()
    project.client("""
        tasks = {"returns": plain.s(1), "raises": plain.s(0), "wrapped": wrapped.s(1)}
        for id, task in tasks.items():
            task.apply_async(task_id=id, link=mark.s(), link_error=errback.s())
    """)
    until(lambda: len(project.failures()) == 3)
    results = [await_result(project, id) for id in ("returns", "raises", "wrapped")]
    assert results == project.values("errback") == ["TimeLimitExceeded"] * 3
    assert not project.events("mark") and not project.redis.exists("celery")

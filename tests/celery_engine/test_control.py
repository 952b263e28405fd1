"""Remote control and events, through Celery's own client."""

import base64
import json
import os
import signal
import sys

import pytest

from support import alive, holds_for, until

full = pytest.mark.full
NODE = f"celery@{os.uname().nodename}"

MORE = """
@signals.task_revoked.connect
def on_revoked(request, terminated, **_):
    note("revoked", [request.id, terminated])

@app.task
def stubborn(gate):
    while True:
        try:
            return wait_for(gate)
        except BaseException:
            note("ignored")

def call(command, **arguments):
    (reply,) = app.control.broadcast(command, arguments, reply=True, limit=1, timeout=20)
    return next(iter(reply.values()))
"""


@pytest.fixture(autouse=True)
def more_tasks(project):
    project.tasks(MORE)


def ask(project, expression):
    return json.loads(project.client(f"print(json.dumps({expression}))"))


@pytest.mark.usefixtures("each_celery")
def test_a_busy_pool_answers_and_revokes_waiting_delayed_and_running_tasks(project):
    project.start()
    project.client("""
        mark.apply_async(["later"], countdown=3600, task_id="later")
        hold.apply_async(["a"], task_id="running")
        mark.apply_async(["waiting"], task_id="waiting")
        mark.apply_async(["next"], task_id="next")""")
    worker = project.await_event("start", "a")["pid"]
    commands = ["ping", "active", "registered", "stats", "scheduled", "active_queues", "pool_grow"]
    ping, (active,), registered, stats, (scheduled,), (queue,), refusal = ask(
        project, f"list(map(call, {commands}))"
    )
    assert ping == {"ok": "pong"}
    assert (active["id"], active["args"], active["worker_pid"]) == ("running", ["a"], worker)
    assert active["hostname"] == NODE
    assert active["time_start"] == pytest.approx(project.events("start")[0]["at"], abs=1)
    assert "tasks.hold" in registered
    assert (stats["pid"], stats["pool"]["processes"]) == (project.pid(), [worker])
    assert (scheduled["request"]["id"], queue["name"]) == ("later", "celery")
    assert refusal == {"error": "jobpool does not obey pool_grow; use `jobpool scale`"}

    project.client("""
        app.AsyncResult("waiting").revoke()
        app.AsyncResult("running").revoke(terminate=True)""")
    project.await_event("mark")
    assert project.values("mark") == ["next"]
    assert project.values("revoked") == [["running", True], ["waiting", False]]
    assert {project.result(each)["status"] for each in ("running", "waiting")} == {"REVOKED"}
    assert not project.failures()


@full
@pytest.mark.parametrize("preload", [True, False])
def test_a_revoke_outlasts_a_swap_and_a_restart(project, preload):
    project.pool(preload=preload)
    project.start()
    project.client("""
        mark.apply_async(["delayed"], countdown=4, task_id="delayed")
        call("revoke", task_id=["delayed", "early"])""")
    project.run("swap")
    project.await_event("revoked", ["delayed", False])
    project.run("stop")
    until(lambda: not project.processes())
    project.client('mark.apply_async(["early"], task_id="early"); mark.delay("kept")')
    project.run("--burst")
    assert project.values("mark") == ["kept"]
    assert project.result("early")["status"] == "REVOKED"


@full
def test_each_command_is_obeyed_once_while_the_pool_swaps(project):
    project.tasks("""
        from celery.worker.control import control_command
        @control_command()
        def count(state, number):
            note("count", number)""")
    project.start()
    code = """if 1:
        from tasks import *
        number = 0
        while not (SITE / "gate-done").exists():
            app.control.broadcast("count", {"number": (number := number + 1)})
            time.sleep(0.005)
        note("sent", number)"""
    project.spawn("-c", code, program=sys.executable)
    project.await_event("count")
    project.run("swap")
    project.run("swap")
    project.open("done")
    sent = project.await_event("sent")["value"]
    project.await_event("count", sent)
    assert sorted(project.values("count")) == list(range(1, sent + 1))


@full
def test_a_prefetched_task_is_revoked_too(project):
    project.tasks(MORE, task_acks_late=True, task_ignore_result=True)
    project.client("""
        for n in range(300):
            add.delay(n, n)
        hold.delay("a")
        mark.apply_async(["revoked"], task_id="prefetched")
        mark.delay("kept")""")
    project.start()
    project.await_event("start", "a")
    ask(project, "call('revoke', task_id='prefetched')")
    project.open("a")
    project.await_event("mark")
    assert project.values("mark") == ["kept"]


@full
@pytest.mark.parametrize("name", ["SIGTERM", "SIGKILL"])
def test_a_task_that_will_not_end_is_killed_and_not_run_again(project, name):
    project.tasks(MORE, task_acks_late=True, task_reject_on_worker_lost=True)
    project.start()
    project.client('stubborn.apply_async(["a"], task_id="t")')
    worker = project.await_event("start", "a")["pid"]
    assert ask(project, f"call('terminate', signal={name!r}, task_id='t')") == {
        "ok": "terminate: t"
    }
    project.await_event("revoked")
    assert not alive(worker)
    assert bool(project.events("ignored")) == (name == "SIGTERM")
    assert project.values("revoked") == [["t", True]]
    assert {event["pid"] for event in project.events("start")} == {worker}
    assert project.result("t")["status"] == "REVOKED"
    assert not project.failures()


@full
def test_a_task_that_is_killed_for_jobs_cancel_does_not_run_again(project):
    project.tasks(MORE, task_acks_late=True)
    project.start()
    project.client('stubborn.apply_async(["a"], task_id="t")')
    project.await_event("start", "a")
    project.run("jobs", "cancel", "t")
    project.await_event("revoked", ["t", True])
    assert len({event["pid"] for event in project.events("start")}) == 1


@full
def test_there_is_no_control_process_where_the_app_wants_none(project):
    project.tasks(worker_enable_remote_control=False)
    assert not project.start().children("jobpool-control")
    assert project.client("print(add.delay(1, 2).get(20))") == "3"


@full
def test_usr1_raises_the_soft_time_limit(project):
    project.start()
    project.client('hold.apply_async(["a"], task_id="t")')
    project.await_event("start", "a")
    project.client("app.control.revoke('t', terminate=True, signal='SIGUSR1')")
    assert until(lambda: project.result("t"))["result"]["exc_type"] == "SoftTimeLimitExceeded"


@full
def test_a_task_of_the_old_release_is_terminated_after_a_swap_and_its_chord_fails(project):
    project.start()
    project.client("""
        header = [hold.s("a").set(task_id="t"), add.s(1, 2)]
        chord(header)(total.s().set(task_id="body"))""")
    project.await_event("start", "a")
    project.run("swap")
    ask(project, "call('revoke', task_id='t', terminate=True)")
    assert until(lambda: project.result("body"))["status"] == "FAILURE"


@full
@pytest.mark.usefixtures("each_celery")
def test_tasks_are_revoked_by_their_stamps(project):
    project.start()
    project.client("""
        for task, order in (hold.s("a"), 7), (mark.s("revoked"), 7), (mark.s("kept"), 8):
            task.stamp(order=order)
            task.delay()""")
    project.await_event("start", "a")
    ask(project, "call('revoke_by_stamped_headers', headers={'order': 7}, terminate=True)")
    project.await_event("mark")
    assert project.values("mark") == ["kept"]
    assert [terminated for _, terminated in project.values("revoked")] == [True, False]


@full
def test_revocations_are_bounded_in_number_and_but_for_an_eta_in_time(project):
    project.env |= {"CELERY_WORKER_REVOKES_MAX": "5", "CELERY_WORKER_REVOKE_EXPIRES": "0.5"}
    project.start()
    ids = ask(project, "[call('revoke', task_id=list('abcdefgh')), call('revoked')][1]")
    assert sorted(ids) == list("defgh")
    project.client("""
        time.sleep(0.5)
        mark.apply_async(["g"], task_id="g", countdown=0.1)
        mark.apply_async(["h"], task_id="h")""")
    project.await_event("mark")
    assert (project.values("mark"), project.values("revoked")) == (["h"], [["g", False]])


@full
@pytest.mark.usefixtures("each_celery")
def test_it_answers_again_after_a_kill_a_restart_of_redis_and_a_bad_message(project):
    project.tasks(MORE, broker_transport_options={"global_keyprefix": "shop:"})
    project.pool(celery_hostname="mail@%n")
    pool, channel = project.start(), "shop:/0.celery.pidbox"

    def await_answer():
        until(lambda: project.redis.pubsub_numsub(channel)[0][1])
        assert ask(project, "call('ping')") == {"ok": "pong"}

    (control,) = pool.children("jobpool-control")
    os.kill(control, signal.SIGKILL)
    until(lambda: pool.children("jobpool-control").keys() - {control})
    await_answer()
    project.server.stop()
    project.server.start()
    await_answer()
    project.redis.publish(channel, "nonsense")
    project.await_log("a remote command could not be read")
    name = f"mail@{os.uname().nodename.partition('.')[0]}"
    ping = ["-m", "celery", "-A", "tasks", "inspect", "ping", "-d", name, "-t", "20"]
    assert f"{name}: OK" in project.run(*ping, program=sys.executable).stdout


@full
def test_a_release_whose_control_process_cannot_start_is_refused(project):
    pool = project.start()
    project.tasks("""
        import multiprocessing.util, setproctitle
        crash = lambda _: "control" in setproctitle.getproctitle() and os._exit(3)
        multiprocessing.util.register_after_fork(app, crash)""")
    assert "the new control process does not start" in project.run("swap", status=1).stderr
    assert project.pid() == pool.pid


@full
def test_a_pool_stops_although_its_control_process_hangs(project):
    project.tasks("""
        from celery.worker.control import control_command
        control_command(name="hang")(lambda state: wait_for("never"))""")
    pool = project.start()
    project.client("app.control.broadcast('hang')")
    project.await_event("start", "never")
    pool.signal(signal.SIGTERM)
    assert pool.wait() == 0
    assert not project.processes()


class Monitor:
    """Reads events off Redis."""

    def __init__(self, project):
        self._subscription, self.events = project.redis.pubsub(), []
        self._subscription.psubscribe("/0.celeryev*")
        assert self._subscription.get_message(timeout=20)

    def seen(self, kind):
        while news := self._subscription.get_message():
            self.events.append(json.loads(base64.b64decode(json.loads(news["data"])["body"])))
        return [event for event in self.events if event["type"].startswith(kind)]


@pytest.mark.usefixtures("each_celery")
def test_events_are_sent_only_once_a_monitor_enables_them(project):
    monitor, pool = Monitor(project), project.start()
    project.client("add.delay(1, 1).get(20)")
    assert not monitor.seen("")
    project.client("call('enable_events'); add.delay(1, 2); fail.delay('no')")
    until(lambda: monitor.seen("task-failed"))
    events = monitor.seen("task")
    steps = ["received", "started", "succeeded", "received", "started", "failed"]
    assert [event["type"] for event in events] == [f"task-{step}" for step in steps]
    assert (events[0]["name"], events[0]["args"], events[2]["result"]) == (
        "tasks.add",
        "(1, 2)",
        "3",
    )
    assert {event["hostname"] for event in monitor.events} == {NODE}
    assert [event["clock"] for event in events] == sorted({event["clock"] for event in events})
    pool.signal(signal.SIGTERM)
    until(lambda: monitor.seen("worker-offline"))


@full
def test_events_follow_the_app_until_they_are_disabled(project):
    probe = "signals.heartbeat_sent.connect(lambda **_: note('heartbeat'), weak=False)"
    project.tasks(MORE + probe, worker_send_task_events=True)
    monitor = Monitor(project)
    project.start()
    project.client("add.delay(1, 1).get(20); hold.delay('a')")
    until(
        lambda: [e for e in monitor.seen("worker-heartbeat") if e["active"] == e["processed"] == 1]
    )
    assert monitor.seen("worker-online") and monitor.seen("task-succeeded")
    assert ask(project, "call('disable_events')") == {"ok": "task events disabled"}
    count = len(monitor.seen(""))
    project.open("a")
    project.await_event("heartbeat", count=len(project.events("heartbeat")) + 1)
    holds_for(0.3, lambda: len(monitor.seen("")) == count)

"""What an RQ app relies on goes on working under the pool."""

import json
import os
import signal

import pytest

from support import alive, holds_for, until


def test_results_callbacks_retries_and_dependents(rq, site, worker_class):
    rq.config(rq=f"worker_class: {worker_class}, exception_handlers: [tasks.handler]")
    pool = rq.start()
    (worker,) = pool.workers()
    good = rq.enqueue("note, 1, on_success=tasks.on_success")
    rq.enqueue(f"note, 2, depends_on={good!r}")
    bad = rq.enqueue("fail, 'oh', retry=rq.Retry(max=1), on_failure=tasks.on_failure")

    assert "ValueError: oh" in rq.failure(bad)
    site.await_event("note", 2)
    until(lambda: not rq.loose_ends())
    assert rq.ask(f"Job.fetch({good!r}, connection=connection).return_value()") == 1
    assert (site.values("succeeded"), site.values("fail")) == ([1], ["oh", "oh"])
    assert site.values("failed") == site.values("handled") == ["ValueError"] * 2
    ran = site.events("note")[0]
    assert ran["pid" if worker_class == "rq.SimpleWorker" else "parent"] == worker
    assert rq.ask("[w.pid for w in rq.Worker.all(connection=connection)]") == [worker]

    pool.signal(signal.SIGQUIT)
    assert pool.wait() == 0
    assert rq.ask("rq.Worker.count(connection=connection)") == 0


@pytest.mark.matrix
def test_stop_job_suspend_and_shutdown_commands(rq, site, worker_class):
    pool = rq.start()
    (worker,) = pool.workers()
    job, _ = rq.hold("a", "retry=rq.Retry(max=3)")
    rq.ask("rq.suspension.suspend(connection)")
    rq.ask(f"rq.command.send_stop_job_command(connection, {job!r})")
    rq.await_status(job, "stopped")

    after = rq.enqueue("note")
    states = "[w.get_state() for w in rq.Worker.all(connection=connection)]"
    until(lambda: rq.ask(states) == ["suspended"])
    assert rq.waiting() == [after]
    rq.ask("rq.suspension.resume(connection)")
    rq.await_status(after, "finished")
    assert pool.workers() == {worker}

    (name,) = rq.ask("[w.name for w in rq.Worker.all(connection=connection)]")
    rq.ask(f"rq.command.send_shutdown_command(connection, {name!r})")
    pool.await_workers(1, "Waiting", other_than={worker})
    assert site.values("start") == ["a"]


def test_a_killed_horse_fails_its_job_as_in_rq(rq, site):
    rq.start()
    job, started = rq.hold("a")
    os.kill(started["pid"], signal.SIGKILL)
    assert "Work-horse terminated unexpectedly" in rq.failure(job)
    assert alive(started["parent"])


def test_scheduled_jobs_run_once_through_a_respawn_and_a_swap(rq, site):
    rq.config("default: 2")
    pool = rq.start()
    schedule = "[queue().enqueue_in(timedelta(seconds=n % 3), tasks.note, n).id for n in {}]"
    rq.ask(schedule.format(range(10)))
    for worker in pool.await_workers(2):
        os.kill(worker, signal.SIGKILL)
    site.await_event("note", count=10)
    rq.ask(schedule.format(range(10, 20)))
    rq.run("swap")
    until(lambda: site.redis.zcard("rq:finished:default") == 20)
    assert sorted(n for n in site.values("note") if n >= 10) == list(range(10, 20))


def test_the_scheduler_gives_way_to_another_and_can_be_off(current_rq, site):
    rq = current_rq
    rq.config("default: 1\nlow: 1", "groups: {low: {rq: {scheduler: off}}}")
    site.redis.set("rq:scheduler-lock:default", "a stock scheduler")
    for name in ("default", "low"):
        rq.ask(f"queue({name!r}).enqueue_in(timedelta(0), tasks.note, {name!r}).id")
    rq.start()
    holds_for(1.2, lambda: not site.events())
    site.redis.delete("rq:scheduler-lock:default")
    site.await_event("note", "default")
    assert site.redis.zcard("rq:scheduled:low") == 1


def test_burst_takes_queues_in_order_or_in_turn_and_what_is_due(rq, site):
    for order, expected in ("strict", "aabb"), ("fair", "abab"):
        rq.config('"a,b": 1', f"order: {order}")
        for name in "bbaa":
            rq.enqueue(f"note, {name!r}", name)
        rq.ask("queue('b').enqueue_in(timedelta(0), tasks.note, 'due').id")
        rq.run("--burst")
        assert site.values("note")[-5:] == [*expected, "due"]


def test_globs_follow_new_queues(rq, site):
    rq.config('"site:*,!site:bulk": 2')
    rq.start()
    bulk = rq.enqueue("note, 'bulk'", "site:bulk")
    rq.enqueue("note, 'mail'", "site:mail")
    site.await_event("note", "mail")
    assert rq.waiting("site:bulk") == [bulk]
    assert rq.ask("rq.Worker.count(queue=queue('site:mail'))") >= 1


def test_a_deleted_job_is_passed_over(rq, site):
    site.redis.rpush("rq:queue:default", "gone")
    rq.enqueue("note, 1")
    rq.run("--burst")
    assert (site.values("note"), rq.waiting(), rq.loose_ends()) == ([1], [], [])


def test_status_shows_the_function_and_the_backlog_but_no_arguments(current_rq, site):
    rq = current_rq
    pool = rq.start()
    _, started = rq.hold("secret")
    rq.enqueue("note")

    def status():
        found = json.loads(rq.run("status", "--json").stdout)
        return [(q["name"], q["waiting"]) for q in found["queues"]] == [("default", 1)] and found

    found = until(status)
    assert [worker["job"] for worker in found["workers"]] == ["tasks.hold"]
    assert "secret" not in json.dumps(found)
    pool.await_workers(1, f"Forked {started['pid']} at ")


def test_a_range_grows_with_the_backlog(current_rq, site):
    current_rq.config("default: 0..2")
    current_rq.start()
    for gate in "ab":
        current_rq.enqueue(f"hold, {gate!r}")
    site.await_event("start", count=2)


def test_a_backlog_skips_the_bookkeeping_of_an_idle_worker(rq, site):
    rq.tasks("""
        class Counted(rq.SimpleWorker):
            def set_state(self, state, *more, **named):
                record("state", state)
                super().set_state(state, *more, **named)
    """)
    rq.config(rq="worker_class: tasks.Counted")
    for _ in range(3):
        rq.enqueue("note")
    rq.start()
    site.await_event("note", count=3)
    (worker,) = site.redis.smembers("rq:workers")
    until(lambda: site.redis.hget(worker, "state") == b"idle")
    states = site.values("state")
    assert states[states.index("busy") :] == ["busy", "busy", "busy", "idle"]
    assert site.redis.ttl(worker) > 420  # longer than it may now wait


def test_idle_workers_block_with_one_watcher(current_rq, site):
    current_rq.config('"a,b": 3')
    current_rq.start().await_workers(3, "Waiting")

    def one_watches():
        blocked = [client["id"] for client in site.redis.client_list() if "b" in client["flags"]]
        if len(blocked) > 2:  # an earlier watcher's looks would take ten seconds to lapse
            for client in blocked:
                site.redis.client_unblock(client)
        return len(blocked) == 2

    until(one_watches)
    site.redis.config_resetstat()

    def claims():  # each asks whether RQ is suspended
        return site.redis.info("commandstats").get("cmdstat_exists", {"calls": 0})["calls"]

    holds_for(0.5, lambda: claims() <= 6)

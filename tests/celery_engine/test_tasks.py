"""What task code and producers rely on, with one pool for many checks."""

import pytest

from support import until

TASKS = """
from celery.exceptions import Ignore, Reject, SoftTimeLimitExceeded
from celery.worker.request import Request

@app.task(bind=True, autoretry_for=(KeyError,), retry_kwargs={"countdown": 0.05})
def flaky(self):
    if self.request.retries < 2:
        raise KeyError("again")
    return self.request.retries

@app.task(bind=True)
def replaced(self, x):
    return self.replace(add.s(x, 100))

@app.task(bind=True, track_started=True)
def progress(self):
    note("state", self.AsyncResult(self.request.id).state)
    self.update_state(state="PROGRESS", meta={"done": 1})
    raise Ignore

@app.task(bind=True)
def context(self):
    return [self.request.headers, self.request.delivery_info["routing_key"], self.request.hostname]

@app.task(bind=True, acks_late=True)
def reject_once(self):
    if not self.request.delivery_info["redelivered"]:
        raise Reject("not now", requeue=True)
    return "redelivered"

@app.task(soft_time_limit=0.1, time_limit=20)
def soft():
    try:
        time.sleep(20)
    except SoftTimeLimitExceeded:
        return "tidied"

class Watched(Request):
    def on_timeout(self, soft, timeout):
        super().on_timeout(soft, timeout)
        note("on_timeout", [soft, timeout])

@app.task(Request=Watched, soft_time_limit=0.1, time_limit=0.5)
def stubborn():
    while True:
        try:
            time.sleep(20)
        except Exception:
            pass

@app.task
def waits():
    add.delay(1, 1).get()
"""


@pytest.mark.usefixtures("each_celery")
def test_canvas_retries_and_times_work_as_under_celery(project):
    project.tasks(TASKS)
    project.start()
    project.client("""
        import datetime, socket
        def get(result): return result.get(timeout=20, propagate=False)

        assert get(add.delay(2, 3)) == 5
        assert get((add.s(1, 1) | add.s(10) | add.s(100))()) == 112
        assert get(group(add.s(n, n) for n in range(4))()) == [0, 2, 4, 6]
        assert get(chord([add.s(n, n) for n in range(4)])(total.s())) == 12
        assert type(get(chord([add.s(1, 1), fail.s("part")])(total.s()))).__name__ == "ChordError"
        assert repr(get(fail.apply_async(["no"], link_error=errback.s()))) == "ValueError('no')"
        assert get(flaky.delay()) == 2
        assert get(replaced.delay(1)) == 101
        assert get(reject_once.delay()) == "redelivered"
        assert get(add.apply_async(["a", "b"], compression="gzip")) == "ab"
        assert get(add.delay(*[[datetime.date(2030, 1, 2)]] * 2)) == [datetime.date(2030, 1, 2)] * 2
        seen = get(context.apply_async(headers={"tenant": "acme"}))
        assert seen == [{"tenant": "acme"}, "celery", f"celery@{socket.gethostname()}"], seen
        assert "Never call result.get()" in str(get(waits.delay()))

        running = progress.delay()
        get(add.delay(0, 0))
        assert (running.state, running.info) == ("PROGRESS", {"done": 1})

        note("sent")
        later = mark.apply_async(["later"], countdown=0.5)
        expired = mark.apply_async(["never"], expires=-1)
        assert get(mark.delay("now")) == "now" and get(later) == "later"
        assert expired.state == "REVOKED"

        assert get(soft.delay()) == "tidied"
        timed_out = get(stubborn.apply_async(link_error=errback.s()))
        assert repr(timed_out) == "TimeLimitExceeded(0.5)", repr(timed_out)
        assert get(add.delay(1, 2)) == 3
    """)

    assert project.values("mark") == ["now", "later"]
    assert project.await_event("mark", "later")["at"] >= project.await_event("sent")["at"] + 0.5
    assert project.values("state") == ["STARTED"]
    assert project.values("on_timeout") == [[True, 0.1], [False, 0.5]]
    assert project.values("errback") == ["ValueError", "TimeLimitExceeded"]
    until(lambda: len(project.failures()) == 4)
    assert [(each["payload"]["class"], each["exception"]) for each in project.failures()] == [
        ("tasks.fail", "ValueError"),
        ("tasks.fail", "ValueError"),
        ("tasks.waits", "RuntimeError"),
        ("tasks.stubborn", "TimeLimitExceeded"),
    ]


@pytest.mark.full
def test_tasks_whose_eta_has_come_run_next_and_in_order(project):
    project.tasks("""
        from celery.exceptions import Reject

        @app.task(bind=True, acks_late=True)
        def shy(self):
            if not self.request.delivery_info["redelivered"]:
                raise Reject(requeue=True)
            note("mark", "rejected")
    """)
    project.start()
    project.client("""
        for n in 2, 0, 1:
            mark.apply_async([f"due {n}"], countdown=4 + n)
        shy.apply_async(countdown=3)
        hold.delay("a"), mark.delay("waiting")
    """)
    until(lambda: project.redis.llen("celery.jobpool-first") == 4)
    project.open("a")
    project.await_event("mark", count=5)
    marks = project.values("mark")
    assert marks[:3] == ["due 0", "due 1", "due 2"] and marks[3:] == ["waiting", "rejected"]

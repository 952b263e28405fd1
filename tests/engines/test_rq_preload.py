"""RQ under `preload: false` and `--dev`."""

from support import until

WHO = """
IMPORTED_IN = os.getpid()

def who():
    record("who", IMPORTED_IN, job=os.environ.get("RQ_JOB_ID"))

class Careful(rq.Worker):
    def execute_job(self, *more):
        record("before")
        super().execute_job(*more)
"""


def test_each_job_has_a_process_that_has_imported_the_app(rq):
    rq.tasks(WHO)
    rq.config(settings="preload: false", rq="worker_class: tasks.Careful")
    rq.start()
    jobs = [rq.enqueue("who"), rq.enqueue("who")]
    for job in jobs:
        rq.await_status(job, "finished")
    events = rq.site.events("who")
    assert [(e["value"], e["job"]) for e in events] == [
        (e["pid"], job) for e, job in zip(events, jobs, strict=True)
    ]
    assert events[0]["pid"] != events[1]["pid"]
    assert len(rq.site.events("before")) == 2
    until(lambda: not rq.loose_ends())


def test_failures_timeouts_and_interruptions_without_a_fork(rq):
    rq.config(settings="preload: false")
    pool = rq.start("--term-immediate")
    assert "no luck" in rq.failure(rq.enqueue("fail, 'no luck'"))
    assert "JobTimeoutException" in rq.failure(rq.enqueue("hold, 'slow', job_timeout=1"))
    job, _ = rq.hold("stopped")
    pool.process.terminate()
    assert pool.wait() == 0
    assert rq.waiting() == [job]


def test_a_simple_worker_goes_on_from_job_to_job(current_rq):
    rq = current_rq
    rq.config(settings="preload: false, fork_per_job: false")
    rq.start()
    for _ in range(2):
        rq.await_status(rq.enqueue("note"), "finished")
    assert len({event["pid"] for event in rq.site.events("note")}) == 1


def test_dev_logs_jobs_and_waits_for_none(current_rq):
    rq = current_rq
    rq.start("--dev")
    job, _ = rq.hold("gate")
    rq.tasks("# saved")
    rq.site.await_event("start", "gate", count=2)
    rq.site.open("gate")
    rq.await_status(job, "finished")
    rq.site.await_log("tasks.hold started, from default")
    rq.site.await_log("tasks.hold succeeded after")

"""What real RQ applications count on."""

import signal

import pytest

from support import until

CLASSES = """
    class ShopWorker(rq.Worker):
        def execute_job(self, job, queue):
            record("shop worker")
            super().execute_job(job, queue)

    class Forking(rq.Worker):
        def main_work_horse(self, job, queue):
            super().main_work_horse(job, queue)
"""


def test_term_has_a_deadline_for_rq_jobs_only_where_one_is_stated(current_rq, site):
    rq = current_rq
    groups = "timed: {shutdown_timeout: 0.1}, ours: {engine: native}"
    rq.tasks("import jobpool\napp = jobpool.App()\napp.job(name='ours')(lambda: None)")
    rq.config("default: 1\ntimed: 1\nours: 1", f"groups: {{{groups}}}")
    pool = rq.start()
    job, _ = rq.hold("a")
    timed = rq.enqueue("hold, 'b'", "timed")
    site.await_event("start", "b")
    pool.signal(signal.SIGTERM)
    site.await_log("have ended; they are interrupted after 0.1 s in timed, 25 s in ours\n")
    until(lambda: rq.waiting("timed") == [timed])
    site.open("a")
    assert (pool.wait(), rq.status(job)) == (0, "finished")


@pytest.mark.full
def test_a_job_that_outlasts_term_by_long_has_one_successor(current_rq, site):
    rq = current_rq
    rq.tasks("""
        def recurring():
            record("start")
            try:
                time.sleep(32)
            finally:
                rq.Queue(connection=rq.get_current_job().connection).enqueue(recurring)
    """)
    pool = rq.start()
    job = rq.ask("queue().enqueue('tasks.recurring').id")
    site.await_event("start")
    pool.signal(signal.SIGTERM)
    assert pool.process.wait(90) == 0
    assert (rq.status(job), len(rq.waiting())) == ("finished", 1)


@pytest.mark.full
def test_an_apps_worker_class_can_do_without_a_fork(rq, site):
    rq.tasks(CLASSES)
    rq.config(settings="fork_per_job: false", rq="worker_class: tasks.ShopWorker")
    job = rq.enqueue("note")
    rq.run("--burst")
    worker, ran = site.events()
    assert (worker["kind"], worker["pid"], rq.status(job)) == (
        "shop worker",
        ran["pid"],
        "finished",
    )

    rq.config(settings="fork_per_job: false", rq="worker_class: tasks.Forking")
    assert "derived from rq.SimpleWorker" in rq.run(status=2).stderr


@pytest.mark.full
def test_jobs_go_on_after_postgresql_has_dropped_a_connection(current_rq, site, postgres):
    rq = current_rq
    rq.tasks(f"""
        from django import db
        from django.conf import settings

        database = {postgres.django!r} | {{"CONN_MAX_AGE": 600, "CONN_HEALTH_CHECKS": True}}
        settings.configure(DATABASES={{"default": database}})

        def query():
            with db.connection.cursor() as cursor:
                record("backend", cursor.execute("select pg_backend_pid()").fetchone()[0])
    """)
    rq.config(settings="fork_per_job: false")
    rq.start()
    for number in (1, 2):
        job = rq.ask("queue().enqueue('tasks.query').id")
        rq.await_status(job, "finished")
        backend = site.await_event("backend", count=number)["value"]
        assert postgres.query(f"select pg_terminate_backend({backend}, 10000)") == ["t"]

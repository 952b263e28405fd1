"""Payloads that cannot be run, and the settings that retire workers or isolate jobs."""

import base64
import itertools

import pytest
from native.rig import await_calm, await_failures, job, push_all, stat

from jobpool.queue.payload import MAX_BYTES, MAX_DEPTH
from support import holds_for


def runs_by_process(site):
    pids = (event["pid"] for event in site.events("note"))
    return [len(list(runs)) for _, runs in itertools.groupby(pids)]


def test_an_unreadable_job_fails_once_with_its_bytes_kept_and_the_worker_goes_on(site):
    too_deep = b"[" * (MAX_DEPTH + 2) + b"]" * (MAX_DEPTH + 2)
    payloads = [
        b"",
        b"not json \0",
        b'{"class": "jobs.note", "args": ["\xff"]}',
        b'["jobs.note"]',
        b'{"class": 7, "args": []}',
        b'{"class": "jobs.note", "args": {}}',
        b'{"class": "jobs.note", "args": [], "jobpool": {"tries": "many"}}',
        b'{"class": "jobs.note", "args": %s}' % too_deep,
        b'{"class": "jobs.note", "args": [], "other": %s}' % too_deep,
        b'{"class": "jobs.note", "args": ' + b"[" * 10**6,
        job("note", "x" * (MAX_BYTES + 2000)).encode(),
    ]
    workers = site.start().workers()
    push_all(site, [*payloads, job("note", "after")])
    assert {site.await_event("note", "after")["pid"]} == workers
    failures = await_failures(site, len(payloads))
    assert [base64.b64decode(failure["raw_base64"]) for failure in failures] == payloads
    assert {failure["exception"] for failure in failures} == {"BadPayload"}
    assert "limit of 100 levels" in failures[-2]["error"]
    assert "limit of 16 MiB" in failures[-1]["error"]
    assert site.values("note") == ["after"]


def test_a_job_at_the_limits_runs_and_one_past_them_is_refused_at_the_enqueue(site):
    site.app("@app.job\ndef measure(value): record('size', len(str(value)))")
    said = site.python(f"""
        def nested(depth):
            return [nested(depth - 1)] if depth > 1 else []

        for value in ("x" * {MAX_BYTES - 200}, nested(100), "x" * {MAX_BYTES}, nested(101)):
            try:
                jobs.measure.enqueue(value)
            except ValueError as error:
                print(error)
    """).splitlines()
    site.run("--burst")
    assert site.values("size") == [MAX_BYTES - 200, 200]
    assert "limit of 16 MiB" in said[0]
    assert "argument 1 of jobs.measure is nested deeper" in said[1]


def test_max_jobs_is_exact_even_in_batches(site):
    site.config("default: 1\nsettings: {max_jobs: 45}")
    push_all(site, [job("note", number) for number in range(200)])
    site.start()
    await_calm(site)
    assert site.values("note") == list(range(200))
    assert runs_by_process(site) == [45, 45, 45, 45, 20]


def test_a_worker_over_max_memory_finishes_its_job_and_is_replaced(site):
    site.config("default: 1\nsettings: {max_memory: 60MB}")
    site.app("""
        shared = b"x" * 100_000_000  # by all workers, so it counts for none
        kept = []

        @app.job
        def leak(megabytes):
            kept.append(b"x" * megabytes * 1_000_000)
            time.sleep(0.002)
            record("note")
    """)
    push_all(site, [job("leak", megabytes) for megabytes in (1, 1, 70, 1, 1)])
    site.start()
    await_calm(site)
    assert runs_by_process(site) == [3, 2]
    assert site.log().count("over max_memory") == 1


def test_a_limit_that_no_fresh_worker_meets_is_said_once_and_starts_no_storm(site):
    site.config("default: 2\nsettings: {max_memory: 1MB}")
    site.app("@app.after_fork\ndef grow(worker): record('fork'); app.kept = b'x' * 5_000_000")
    site.start()
    site.await_log("over max_memory before any job")
    push_all(site, [job("note")] * 100)
    await_calm(site)
    # Python copies pages as it first runs a job, which may cost each worker one replacement.
    holds_for(0.3, lambda: len(site.events("fork")) <= 4)
    assert site.log().count("before any job") == 1


@pytest.mark.full
def test_fork_per_job_gives_each_job_a_fresh_process_and_brings_back_its_outcome(site):
    site.config("default: 1\nsettings: {fork_per_job: true}")
    site.app("""
        seen = []

        @app.job(keep_result=60)
        def count(padding):
            seen.append(1)
            record("count", os.getppid())
            return [len(seen), "x" * padding]
    """)
    pool = site.start()
    [worker] = pool.workers()
    counts = "[jobs.count.enqueue(n).result(timeout=30) for n in (0, 10**6, 0)]"
    said = site.python(f"print([(seen, len(text)) for seen, text in {counts}])")
    assert said == "[(1, 0), (1, 1000000), (1, 0)]"
    assert site.values("count") == [worker] * 3
    site.push("fail", "in a child")
    assert await_failures(site)[0]["error"] == "in a child"
    child = site.hold("gate")
    assert pool.await_workers(1, f"Forked {child} at") == {worker}
    assert stat(site, "processed") == 4

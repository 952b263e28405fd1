"""Tiny jobs are claimed several at a time, and that must never show."""

import json
import os
import signal

import pytest
from native.rig import await_calm, await_failures, held, job, kill_host, push_all, stat

from jobpool.engines.claiming.prefetch import LARGEST_PREFETCH, TINY, next_prefetch_size
from support import holds_for, until

COUNT = 2000
APP = """
    import ctypes, signal
    from jobpool.engines.claiming.in_flight import BUFFERED, DONE, WAITING, marks_of

    @app.after_fork
    def find_record(worker):
        global me
        me = worker.record

    def marks():
        return list(marks_of(me).values())

    def is_first():
        try:
            (SITE / "sprung").touch(exist_ok=False)
        except FileExistsError:
            return False
        return True

    @app.job
    def tiny(number, trap):
        '''The first to find itself in the middle of a batch springs the trap.'''
        record("tiny", number)
        if not (SITE / "sprung").exists():
            before, behind = marks().count(DONE) + marks().count(BUFFERED), marks().count(WAITING)
            if before >= 2 and behind >= 3 and is_first():
                record("sprung", number, behind=behind)
                TRAPS[trap]()

    @app.job(retries=1, backoff=[3600])
    def kept(number, trap):
        tiny(number, trap)
        if number % 7 == 0:
            fail("again")
        return f"é\\n{number}"

    def lose_the_buffer():
        me.scratch_file.unlink()
        hold("long")

    def hold_the_gil():
        ctypes.PyDLL(None).system(b"until [ -e gate-long ]; do sleep 0.05; done")

    def ask(*command):
        app.client().call(*command)

    TRAPS = {
        "long": lambda: hold("long"),
        "gil": hold_the_gil,
        "no buffer": lose_the_buffer,
        "kill": lambda: os.kill(os.getpid(), 9),
        "fail": lambda: fail("no"),
        "urgent": lambda: ask("RPUSH", "resque:queue:high", '{"class": "jobs.note"}'),
        "pause key": lambda: ask("SET", "resque:pause-all-workers", "true"),
        "pause": lambda: os.kill(os.getpid(), signal.SIGUSR2),
        "stop": lambda: os.kill(os.getpid(), signal.SIGQUIT),
    }

    @app.job
    def measure(seconds):
        time.sleep(seconds)
        record("held", len(marks()))

    @app.job
    def bulky(text):
        record("held", len(marks()))
"""


def spring(site, trap, config='"high,default": 1', make=lambda *args: job("tiny", *args)):
    """Returns the pool, the job that sprang the trap, and how many of its batch were to come."""
    site.config(f"{config}\nsettings: {{recover_after: 1h}}")  # so that no recovery stands in
    site.app(APP)
    push_all(site, [make(number, trap) for number in range(COUNT)])
    pool = site.start()
    sprung = site.await_event("sprung")
    return pool, sprung["value"], sprung["behind"]


def waiting_numbers(site):
    return [waiting["args"][0] for waiting in site.waiting()]


def test_a_batch_grows_by_doubling_to_a_few_milliseconds_of_work():
    assert next_prefetch_size(0, 0) == 1
    assert next_prefetch_size(8, 8e-6) == 16
    assert next_prefetch_size(8, 8e-3) == 4
    assert next_prefetch_size(8, 8 * TINY * 1.01) == 1
    assert next_prefetch_size(LARGEST_PREFETCH, 0) == LARGEST_PREFETCH


def test_only_tiny_jobs_are_batched(site):
    site.app(APP)
    push_all(site, [job("measure", 0.003)] * 40 + [job("measure", 0)] * 500)
    site.run("--burst")
    assert set(site.values("held")[:40]) == {1}
    assert max(site.values("held")[40:]) > 1


def test_large_payloads_are_not_batched(site):
    site.app(APP)
    push_all(site, [job("note")] * 500 + [job("bulky", "x" * 2**20)] * 20)
    site.run("--burst")
    assert site.redis.llen("resque:failed") == 0
    # The first may end a batch of small ones.
    assert site.values("held")[1:] == [1] * 19


@pytest.mark.parametrize("trap", ["long", "gil"])
def test_the_rest_goes_back_in_order_when_a_job_turns_out_long(site, trap):
    _, long, _ = spring(site, trap)
    until(lambda: len(held(site)) == 1)
    assert waiting_numbers(site) == list(range(long + 1, COUNT))
    assert stat(site, "processed") == long
    site.open("long")
    await_calm(site)
    assert site.values("tiny") == list(range(COUNT))
    assert stat(site, "processed") == COUNT


def test_a_free_worker_runs_the_rest_while_the_long_job_goes_on(site):
    spring(site, "gil", "default: 2")
    until(lambda: stat(site, "processed") == COUNT - 1)
    site.open("long")
    await_calm(site)
    assert sorted(site.values("tiny")) == list(range(COUNT))


def test_batches_that_turn_out_long_together_all_go_back(site):
    site.config("default: 4\nsettings: {recover_after: 1h}")
    site.app(APP + "    is_first = lambda: True\n")
    pool = site.start()
    os.kill(housekeeper := pool.housekeeper(), signal.SIGSTOP)
    push_all(site, [job("tiny", number, "long") for number in range(COUNT)])
    site.await_event("start", "long", count=4)
    os.kill(housekeeper, signal.SIGCONT)
    until(lambda: len(held(site)) == 4)
    assert sorted(site.values("tiny") + waiting_numbers(site)) == list(range(COUNT))


def test_a_higher_priority_job_waits_for_one_batch_at_most(site):
    _, number, behind = spring(site, "urgent")
    site.await_event("note")
    kinds = [event["kind"] for event in site.events()]
    assert kinds[: kinds.index("note")].count("tiny") <= number + 1 + behind


def test_resques_pause_key_waits_for_one_batch_at_most(site):
    _, number, behind = spring(site, "pause key")
    until(lambda: not held(site))
    holds_for(0.3, lambda: len(site.events("tiny")) <= number + 1 + behind)
    assert site.values("tiny") + waiting_numbers(site) == list(range(COUNT))


def test_a_pause_gives_the_rest_back_at_once(site):
    pool, number, _ = spring(site, "pause")
    pool.await_workers(1, "Paused")
    assert (waiting_numbers(site), held(site)) == (list(range(number + 1, COUNT)), [])


def test_a_worker_that_is_told_to_stop_starts_no_more_of_its_batch(site):
    _, number, _ = spring(site, "stop")
    await_calm(site)
    events = site.events("tiny")
    assert [event["value"] for event in events] == list(range(COUNT))
    assert events[number]["pid"] not in {event["pid"] for event in events[number + 1 :]}


def test_a_killed_worker_repeats_only_the_job_it_was_running(site):
    _, number, _ = spring(site, "kill")
    await_calm(site)
    assert sorted(site.values("tiny")) == sorted([*range(COUNT), number])
    assert (stat(site, "processed"), site.failures()) == (COUNT, [])


def kept(number, trap):
    meta = {"run": f"r{number}", "keep": 60, "at": 1}
    return job("kept", number, trap, jobpool=meta).replace('": ', '":').replace(", ", ",")


def assert_settled(site, count):
    """So many `kept` jobs, and no more, have their result or wait for their retry."""
    retried = [
        entry.split(b"\0")[1] for entry in site.redis.zrange("resque:jobpool:delayed", 0, -1)
    ]
    assert sorted(json.loads(each)["args"][0] for each in retried) == list(range(0, count, 7))
    assert len(site.redis.keys("resque:jobpool:result:*")) == count - len(retried)
    for number in (number for number in range(count) if number % 7):
        [result] = site.redis.lrange(f"resque:jobpool:result:r{number}", 0, -1)
        record = site.redis.hmget(f"resque:jobpool:record:r{number}", "state", "finished")
        assert json.loads(result) == {"value": f"é\n{number}"}
        assert record[0] == b"succeeded" and record[1]
    assert stat(site, "processed") == count


def test_results_and_retries_do_not_wait_behind_a_long_job(site):
    _, long, _ = spring(site, "gil", make=kept)
    until(lambda: len(held(site)) == 1)
    assert_settled(site, long)
    unstarted = site.redis.hmget(f"resque:jobpool:record:r{long + 1}", "state", "attempt:1")
    assert unstarted == [b"waiting", None]
    site.open("long")
    await_calm(site)
    assert site.values("tiny") == list(range(COUNT))
    assert_settled(site, COUNT)
    assert not site.redis.exists("resque:jobpool:running")


def test_results_and_retries_outlive_a_killed_worker(site):
    _, number, _ = spring(site, "kill", make=kept)
    await_calm(site)
    assert sorted(site.values("tiny")) == sorted([*range(COUNT), number])
    assert_settled(site, COUNT)


@pytest.mark.full
def test_finished_jobs_do_not_run_again_if_their_buffer_is_deleted(site):
    _, long, _ = spring(site, "no buffer", make=kept)
    until(lambda: waiting_numbers(site) == list(range(long + 1, COUNT)))
    site.open("long")
    await_calm(site)
    assert site.values("tiny") == list(range(COUNT))
    assert_settled(site, COUNT)


def test_a_failure_within_a_batch_touches_no_other_job(site):
    _, number, _ = spring(site, "fail")
    await_calm(site)
    assert [failure["payload"]["args"][0] for failure in await_failures(site)] == [number]
    assert site.values("tiny") == list(range(COUNT))


def test_a_dead_host_repeats_one_batch_at_most_and_none_of_it_is_blamed(site, new_site):
    config = "default: 1\nsettings: {recover_after: 1s}"
    site.config(config)
    site.app(APP)
    pool = site.start()
    os.kill(pool.housekeeper(), signal.SIGSTOP)  # or it would take the batch apart first
    push_all(site, [job("tiny", number, "long") for number in range(COUNT)])
    site.await_event("start", "long")
    kill_host(site)
    batch = len(held(site))
    assert 6 <= batch <= LARGEST_PREFETCH

    other = new_site(site.server, "other")
    other.config(config.replace("default", "another"))
    other.start()
    until(lambda: not held(site))
    assert waiting_numbers(site) == list(range(stat(site, "processed"), COUNT))
    assert len(set(site.values("tiny")) & set(waiting_numbers(site))) < batch
    assert not any("deaths" in waiting.get("jobpool", {}) for waiting in site.waiting())

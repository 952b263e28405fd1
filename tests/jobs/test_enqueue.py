"""The producer's side, with no pool."""

import asyncio
import functools
import json
import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest

import jobpool
from jobpool.queue.format import RESQUE


def firsts(site, queue="default"):
    return [job["args"][0] for job in site.waiting(queue)]


def test_a_job_is_a_resque_record_and_still_a_function(site, define):
    jobs = define("""
        @app.job(queue="mail")
        def send(to, *, urgent=False):
            return to, urgent
    """)
    assert jobs.send("a", urgent=True) == ("a", True)
    handle = jobs.send.enqueue("a", urgent=True)
    jobs.app.enqueue("RubyJob", 2**70, [], queue="legacy")
    [ours], [theirs] = site.waiting("mail"), site.waiting("legacy")
    assert (ours["class"], ours["args"]) == ("jobs.send", ["a", {"_kwargs": {"urgent": True}}])
    assert handle.enqueued and handle.id == ours["jobpool"]["run"]
    assert (theirs["class"], theirs["args"]) == ("RubyJob", [2**70, []])
    assert site.redis.smembers("resque:queues") == {b"mail", b"legacy"}


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda job: job.enqueue(), "missing a required argument: 'x'"),
        (lambda job: job.enqueue(1, y=2), "unexpected keyword argument 'y'"),
        (lambda job: job.enqueue({1}), "argument 1 of one holds a value of type set"),
        (lambda job: job.options(at=datetime(2030, 1, 1)), "with a time zone"),
        (lambda job: job.options(delay=1, at=datetime.now(UTC)), "not both"),
        (lambda job: job.options(delay=-1), "between 0 and 100 years"),
        (lambda job: job.options(delay="5m"), "seconds or a timedelta"),
        (lambda job: job.options(id=7), "id must be a str"),
        (lambda job: job.options(id=""), "1 to 1000 printable"),
        (lambda job: job.options(queue="a,b"), "no queue list could name"),
        (lambda job: job.enqueue_many(["ab"]), r"write \(value,\)"),
        (lambda job: job.options(id="a").enqueue_many([(1,)]), "one id cannot name many"),
        (lambda job: job.handle("5f0c7e1ab2d94c6e8f3a7b10").result(), "keeps no result"),
    ],
)
def test_a_mistake_is_named_before_redis_is_asked(tmp_path, mistake, message):
    app = jobpool.App(redis=f"unix://{tmp_path}/none", namespace="resque")
    with pytest.raises((TypeError, ValueError), match=message):
        mistake(app.job(name="one")(lambda x: None))


def test_a_function_that_cannot_be_a_job_is_refused():
    app = jobpool.App()

    def make(number):
        return app.job(lambda: number)

    make(1)
    with pytest.raises(ValueError, match="two jobs are named"):
        make(2)
    with pytest.raises(TypeError, match="generator"):
        app.job(name="lazy")(lambda: (yield))
    with pytest.raises(TypeError, match="give the job a name="):
        app.job(functools.partial(print, 1))
    with pytest.raises(TypeError, match="queue='mail'"):
        app.job("mail")
    with pytest.raises(ValueError, match="retries"):
        app.job(name="odd", retries=-1)(print)


def test_a_module_may_be_reloaded_and_a_job_pickled_by_name(site):
    site.write("more.py", "from jobs import app\n@app.job\ndef extra(): pass")
    site.python("""
        import importlib, pickle, more
        importlib.reload(more)
        assert pickle.loads(pickle.dumps(more.extra)) is jobs.app.jobs["more.extra"]
    """)
    failure = pickle.loads(pickle.dumps(jobpool.JobFailed("KeyError", "x", ["here"])))
    assert (str(failure), failure.backtrace) == ("KeyError: x", ["here"])


def test_enqueue_many_takes_any_iterable_in_order(site, define):
    note = define().note
    assert note.enqueue_many((n,) for n in range(2500)) == 2500
    assert note.enqueue_many([]) == 0
    assert firsts(site) == list(range(2500))
    assert len({job["jobpool"]["run"] for job in site.waiting()}) == 2500
    assert note.options(queue="other").enqueue_many([[1], {"value": 2}]) == 2
    assert firsts(site, "other") == [1, {"_kwargs": {"value": 2}}]


def test_enqueue_many_leaves_out_ids_that_are_held(site, define):
    note = define().note
    assert note.enqueue_many([(1,), (2,), (1,)], id=str) == 2
    assert note.enqueue_many(((n,) for n in range(1500)), id=str) == 1498
    assert sorted(firsts(site)) == list(range(1500))


def test_enqueue_many_keeps_the_jobs_before_a_bad_one(site, define):
    with pytest.raises(jobpool.BadPayload):
        define().note.enqueue_many([(1,), (2,), (object(),), (4,)])
    assert firsts(site) == [1, 2]


@pytest.mark.parametrize(("count", "size"), [(20_000, 500), (200, 200_000)])
def test_enqueue_many_holds_only_a_batch_in_memory(site, define, count, size):
    note = define().note
    note.enqueue()
    tracemalloc.start()
    note.enqueue_many((str(n).ljust(size),) for n in range(count))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert site.redis.llen("resque:queue:default") == count + 1
    assert peak < count * size / 3


def test_jobs_for_one_time_keep_their_order_across_batches(site, define):
    jobs, soon = define(), datetime.now(UTC) + timedelta(hours=1)
    jobs.note.options(at=soon).enqueue_many(((n,) for n in range(2500)), id=str)
    jobs.app.client().run(RESQUE.promote)
    delayed = site.redis.zrange("resque:jobpool:delayed", 0, -1)
    assert [json.loads(each.partition(b"\0")[2])["args"][0] for each in delayed] == [*range(2500)]


def test_threads_and_coroutines_share_an_app(site, define):
    note = define().note
    with ThreadPoolExecutor(8) as threads:
        handles = list(
            threads.map(lambda n: note.options(id=str(n // 4)).enqueue(n // 4), range(400))
        )
    assert sum(map(bool, handles)) == 100
    assert len({handle.run for handle in handles}) == 100

    async def many():
        return await asyncio.gather(*(note.aenqueue(n) for n in range(100, 200)))

    assert all(asyncio.run(many()))
    assert sorted(firsts(site)) == list(range(200))


def test_forks_of_a_connected_producer_each_get_their_own_answers(site):
    site.python("""
        import os
        jobs.note.options(id="taken").enqueue()
        for child in range(4):
            if not os.fork():
                for n in range(200):
                    assert jobs.note.options(id=f"{child}:{n}").enqueue()
                    assert not jobs.note.options(id="taken").enqueue()
                os._exit(0)
        assert [os.wait()[1] for _ in range(4)] == [0] * 4
        assert jobs.note.enqueue()
    """)
    assert len(site.waiting()) == 802


def test_an_enqueue_on_a_full_redis_fails_and_holds_no_id(site, define):
    note = define().note
    site.redis.config_set("maxmemory", 1)
    with pytest.raises(jobpool.RedisUnavailable, match=r"jobs\.note was not confirmed"):
        note.options(id="a").enqueue()
    site.redis.config_set("maxmemory", 0)
    assert note.options(id="a").enqueue()

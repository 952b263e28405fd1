"""The scripts, claim by claim, on a clock that the test moves."""

import uuid

import msgspec
import pytest

import jobpool
from jobpool import Limit
from jobpool.queue import cleanup, outcomes, payload
from jobpool.queue.admin import Admin
from jobpool.queue.claims import Claims
from jobpool.queue.failed import FailedList
from jobpool.queue.failure import Failure
from jobpool.queue.format import RESQUE
from jobpool.queue.limits import Definition, KeyStatus, Limits

FAIR = Limit("tenants", per="tenant")
ONE_EACH = Limit("partner", running=1, per="tenant")


def settle(worker, decide):
    claim = worker.held.pop()
    worker.note(claim, decide(claim, payload.read(claim.raw).meta))
    worker.flush()


def recover(rig, worker):
    claims = Claims(rig.client.connection(), RESQUE)
    assert claims.settle("dead", claims.tickets([worker.name]), outcomes.given_back) == [True]


@pytest.mark.parametrize("producer", ["ours", "foreign"])
def test_keys_take_turns_and_a_newcomer_is_next(rig, producer):
    deliver, worker = rig.job(FAIR), rig.worker()
    send = deliver.enqueue_many if producer == "ours" else lambda calls: rig.push(*calls)
    send([("big", n) for n in range(500)])
    assert worker.next(50) == [("big", 0)]  # and never a prefetch
    send([("small", 0), ("small", 1)])
    rest = [("big", n) for n in range(2, 500)]
    assert worker.all() == [("small", 0), ("big", 1), ("small", 1), *rest]
    assert rig.leftovers() == set()


def test_plain_and_limited_jobs_of_a_queue_take_turns(rig):
    rig.job(None, "plain").enqueue_many([("plain", n) for n in range(3)])
    rig.job(FAIR).enqueue_many([("a", n) for n in range(3)])
    assert [tenant for tenant, _ in rig.worker().all()] == ["a", "plain"] * 3


def test_they_take_turns_whatever_else_a_worker_has_run(rig):
    rig.job(None, "plain").enqueue_many([("plain", n) for n in range(3)])
    rig.job(FAIR).enqueue_many([("a", n) for n in range(3)])
    workers = [rig.worker() for _ in range(6)]  # as with `max_jobs: 1`
    assert [worker.take()[0][0] for worker in workers] == ["a", "plain"] * 3
    assert rig.leftovers() == {"held", "slots", "holders"}


def test_a_claim_sends_no_more_for_many_limited_jobs(rig):
    def sent(app):
        rig.job(FAIR, "délivre 'it' \\", app=app).enqueue_many([("a", 0), ("a", 1)])
        worker = rig.worker(app=app)
        assert worker.next() and rig.redis.exists(rig.client.keys.slots + worker.name)
        before = rig.redis.info("stats")["total_net_input_bytes"]
        assert worker.all() == [("a", 1)]
        return rig.redis.info("stats")["total_net_input_bytes"] - before

    for n in range(500):
        rig.job(Limit(f"partner {n}", rate="10/s"), f"deliver{n}")
    assert sent(rig.app) == sent(rig.new_app())


def test_a_prefetch_ends_before_a_limited_job(rig):
    rig.job(ONE_EACH)
    rig.push([1], [2], name="plain")
    rig.push(["a"], ["a"])
    assert rig.worker().take(10) == [(1,), (2,)]


def test_all_producers_and_ways_to_pass_an_argument_give_one_key(rig):
    @rig.app.job(name="deliver", limit=ONE_EACH)
    def deliver(n, tenant="house"):
        pass

    @rig.app.job(limit=ONE_EACH)
    def typed(tenant: uuid.UUID):
        pass

    keys = [
        "a:b/c*%",
        'é\0"\n',
        "x" * 500,
        "x" * 501,
        7,
        2**62 + 1,
        2**62 + 2,
        -0.1,
        True,
        None,
        "",
    ]
    for key in keys:
        deliver.enqueue(0, key)
        deliver.enqueue(0, tenant=key)
        rig.push([0, key], [0, {"_kwargs": {"tenant": key}}])
    deliver.enqueue(0)
    rig.push([0], [0, "house"], [{"_kwargs": {"n": 0}}])
    typed.enqueue(id := uuid.uuid4())
    rig.push([0, str(id)])
    worker = rig.worker()
    assert len(list(iter(worker.take, []))) == len(keys) + 2


def test_a_slot_is_freed_once_by_whoever_ends_the_claim(rig):
    rig.job(ONE_EACH).enqueue_many([("a", n) for n in range(3)])
    lost, second, third = rig.worker(), rig.worker(), rig.worker()
    assert (lost.take(), second.take()) == ([("a", 0)], [])
    rig.skip(86400)
    assert second.take() == []  # a slot has no expiry
    recover(rig, lost)
    assert second.take() == [("a", 0)]
    assert lost.next() == third.take() == []  # the worker that was given up on frees nothing
    assert second.all() == [("a", 1), ("a", 2)]
    assert rig.leftovers() == set()


def test_a_rate_holds_in_every_window_and_saves_nothing_up(rig):
    deliver, worker = rig.job(Limit("partner", rate="3/m", per="tenant")), rig.worker()
    deliver.enqueue("a")
    assert len(worker.all()) == 1
    rig.skip(40)
    deliver.enqueue_many([("a", n) for n in range(9)] + [("b", 0)])
    started = []
    for seconds in (0, 15, 6, 30, 10, 3600, 60):
        rig.skip(seconds)
        started.append(len(worker.all()))
    assert started == [3, 0, 1, 0, 2, 3, 1]
    rig.skip(60)
    assert rig.leftovers() == set()


def test_only_a_job_that_began_counts_against_the_rate(rig):
    rig.job(Limit("partner", rate="1/h")).enqueue_many([("a", 0), ("a", 1)])
    worker = rig.worker()
    assert worker.take() == [("a", 0)]
    settle(worker, lambda claim, meta: outcomes.given_back(claim))
    assert worker.take() == [("a", 0)]
    settle(worker, lambda claim, meta: outcomes.interrupted(claim, Failure("Shutdown", "")))
    assert worker.take() == []


def test_a_busy_key_keeps_only_the_starts_that_count(rig):
    rig.job(Limit("partner", rate="20/m")).enqueue_many(("a", n) for n in range(200))
    worker = rig.worker()
    for _ in range(10):
        assert len(worker.all()) == 20
        assert rig.redis.llen(f"{rig.client.keys.starts}partner/") <= 20 + 32
        rig.client.skip(60_000_001)
        rig.redis.delete(rig.client.keys.limit_expiries)  # as if the key were never idle
        rig.skip(0)


def test_a_clock_that_is_set_back_costs_one_period(rig):
    deliver, worker = rig.job(Limit("partner", rate="1/m")), rig.worker()
    deliver.enqueue("a")
    worker.all()
    rig.skip(-86400)
    deliver.enqueue("b")
    assert worker.all() == []
    rig.skip(61)
    assert worker.all() == [("b",)]


def test_a_hold_rests_only_its_key_and_a_retry_joins_the_end(rig):
    deliver, worker = rig.job(FAIR, keep_result=60), rig.worker()
    first, second, _ = deliver.enqueue("a", 0), deliver.enqueue("a", 1), deliver.enqueue("b", 0)
    worker.take()
    settle(worker, lambda claim, meta: outcomes.snoozed(claim, meta, 30, hold_limit=True))
    assert worker.all() == [("b", 0)]
    assert (first.status().state, second.status().state) == ("scheduled", "waiting")
    assert second.status().waits_for == "the end of a hold on limit tenants for tenant=a"
    rig.skip(30)
    assert worker.all() == [("a", 1), ("a", 0)]


def test_two_queues_share_a_limit_and_neither_holds_up_the_other(rig):
    for queue in ("left", "right"):
        rig.job(ONE_EACH, queue, queue=queue).enqueue_many([("a", queue)] * 4)
    left, right = rig.worker("left"), rig.worker("right")
    assert (left.take(), right.take()) == ([("a", "left")], [])
    assert (left.next(), right.take()) == ([], [("a", "right")])
    assert (right.next(), left.take()) == ([], [("a", "left")])
    left.next()  # and the right queue's worker is busy from now on
    rig.skip(0.1)
    assert left.all() == [("a", "left")] * 2
    assert right.all() == [("a", "right")] * 3
    rig.skip(0.1)
    assert rig.leftovers() == set()


def test_the_claiming_code_decides(rig):
    rig.job(Limit("old", running=1)).enqueue_many([("a", 0), ("a", 1), ("b", 0), ("b", 1)])
    rig.job(ONE_EACH, app=(changed := rig.new_app()))
    worker = rig.worker(app=changed)
    assert list(iter(worker.take, [])) == [[("a", 0)], [("b", 0)]]
    worker.finish()
    worker.flush()
    unlimited = rig.worker(app=rig.new_app())
    assert list(iter(unlimited.take, [])) in ([[("a", 1)], [("b", 1)]], [[("b", 1)], [("a", 1)]])


@pytest.mark.parametrize("options", [{}, {"keep_result": 60}])
def test_a_parked_job_is_cancelled_wherever_it_lies(rig, options):
    deliver, worker = rig.job(ONE_EACH, **options), rig.worker()
    deliver.enqueue_many([("a", n) for n in range(600)])
    deep = deliver.enqueue("a", -1)
    deliver.enqueue_many([("a", n) for n in range(600, 1200)])
    last, alone = deliver.enqueue("a", -2), deliver.enqueue("b")
    assert worker.take() == [("a", 0)]
    assert rig.app.find(deep.id).cancel() and last.cancel() and alone.cancel()
    assert worker.all() == [("a", n) for n in range(1, 1200)]
    assert rig.leftovers() <= ({"record", "result", "unfinished", "running"} if options else set())


def test_cancelling_a_blocked_lanes_last_job_leaves_nothing(rig):
    deliver, worker = rig.job(Limit("partner", rate="1/m")), rig.worker()
    _, waiting = deliver.enqueue("a"), deliver.enqueue("b")
    worker.all()
    assert waiting.cancel()
    assert rig.leftovers() == {"starts", "limit_expiries"}


def test_ids_replacing_delays_and_failed_retry_go_through_the_lanes(rig):
    deliver, worker = rig.job(ONE_EACH), rig.worker()
    deliver.enqueue("a", 0)
    worker.take()
    deliver.options(delay=5).enqueue("a", 1)
    assert deliver.options(id="x").enqueue("a", 2)
    assert not deliver.options(id="x").enqueue("a", 3)
    deliver.options(id="x", replace=True).enqueue("a", 4)
    rig.skip(10)
    assert cleanup.Cleanup(rig.client).end_orphans() == 0
    settle(worker, lambda claim, meta: outcomes.failed(claim, meta, Failure("Error", "no")))
    FailedList(rig.client).retry(list(FailedList(rig.client).newest_first()))
    assert Limits(rig.client).parked_counts() == {"default": 3}
    assert worker.all() == [("a", 4), ("a", 1), ("a", 0)]


def test_what_waits_can_be_read_without_a_pool(rig):
    rig.job(ONE_EACH).enqueue_many([("a", n) for n in range(700)] + [("b c", 0), ("b c", 1)])
    rig.worker().take()
    limits = Limits(rig.client)
    (limit,) = limits.all(busiest=1)
    assert (limit.name, limit.defined, limit.waiting, limit.running) == ("partner", False, 701, 1)
    assert limit.keys == [KeyStatus("tenant=a", 699, 1, limit.keys[0].waits_for)]
    listed = [(job.key, payload.read(job.raw).args[1]) for job in limits.parked("default")]
    expected = [("tenant=a", n) for n in range(1, 700)] + [("tenant=b c", 0), ("tenant=b c", 1)]
    assert sorted(listed, key=lambda each: each[0]) == expected
    (queue,) = Admin(rig.client).stats().queues
    assert (queue.waiting, queue.limited, queue.limits) == (1, 700, ["partner"])


def test_the_wait_for_a_rate_is_no_backlog_once_it_ends(rig):
    rig.job(Limit("partner", rate="1/h")).enqueue_many([("a", 0), ("a", 1)])
    rig.worker().all()
    published = Definition("1/h", 1, 3600_000_000, 0, None, ["deliver"], 0)
    rig.redis.hset(rig.client.keys.limits, "partner", msgspec.json.encode(published))
    rig.skip(3600)
    (queue,) = Admin(rig.client).stats().queues
    assert queue.waiting == 1 and 0 < queue.oldest < 60
    rig.skip(600)  # and no worker has come
    assert Admin(rig.client).stats().queues[0].oldest >= 600


@pytest.mark.parametrize("blocked", [False, True])
def test_a_batch_over_many_keys_is_cancelled_page_by_page(rig, blocked):
    deliver, worker = rig.job(ONE_EACH), rig.worker()
    keys, others = range(800), [(key, 2) for key in range(0, 800, 100)]
    if blocked:
        deliver.enqueue_many((key, 0) for key in keys)
    with rig.app.batch() as batch:
        deliver.options(batch=batch).enqueue_many((key, 1) for key in keys)
        deliver.options(batch=batch).enqueue_many((7, 1) for _ in range(700))
    deliver.enqueue_many(others)
    if blocked:
        assert len(list(iter(worker.take, []))) == len(keys)
    before = rig.redis.info("commandstats")["cmdstat_evalsha"]["calls"]
    assert batch.cancel() and batch.status().cancelled == 1500
    assert rig.redis.info("commandstats")["cmdstat_evalsha"]["calls"] - before < 50
    assert Limits(rig.client).parked_counts() == {"default": len(others)}
    assert worker.all() == (others[::-1] if blocked else others)  # as their slots are freed
    assert rig.leftovers() == {"batch", "finished_batches"}


@pytest.mark.parametrize("keys", [1000, pytest.param(100_000, marks=pytest.mark.full)])
def test_a_claim_costs_the_same_however_many_keys_there_are(rig, keys):
    def cost(name, keys):
        limit = Limit(name, rate="1000/s", running=5, per="tenant")
        calls = ((n % keys,) for n in range(2 * keys + 100))
        rig.job(limit, name, queue=name).enqueue_many(calls)
        worker = rig.worker(name)
        worker.next()
        before = rig.commands()
        assert worker.next()
        return rig.commands() - before

    assert cost("many", keys) == cost("few", 10)


def test_jobpool_testing_lists_parked_jobs_and_skips_the_waits():
    app, ran = jobpool.App(), []

    @app.job(limit=Limit("partner", rate="1/h", per="tenant"))
    def deliver(tenant, n):
        ran.append((tenant, n))

    with jobpool.testing.isolated(app) as queue:
        calls = [("a", 0), ("a", 1), ("a", 2), ("b", 0)]
        deliver.enqueue_many(calls)
        assert [tuple(job.args) for job in queue.jobs] == calls
        queue.drain(delayed=False)
        assert ran == [("a", 0), ("b", 0)]
        queue.drain("default")
        assert ran[2:] == [("a", 1), ("a", 2)]
        assert queue.jobs == []

"""No script handles much more than a mebibyte of jobs, whatever their sizes and their order."""

import json
from itertools import groupby

import pytest

from jobpool.queue import delayed
from jobpool.queue.admin import Admin
from jobpool.queue.cleanup import Cleanup
from jobpool.queue.failed import FailedList

LARGE = "x" * 300_000
SIZES = ["tiny"] * 5 + [LARGE] * 20


@pytest.fixture
def most_in_a_script(server):
    """Gives the highest count of a command on some keys that one script of `action` has made."""

    def measure(action, command, key):
        with server.client.monitor() as monitor:
            action()
            server.client.echo("enough")
            seen = []
            while not (line := monitor.connection.read_response()).endswith(b'"enough"'):
                seen.append(line[:300])
        runs = [list(run) for is_lua, run in groupby(seen, lambda x: b" lua]" in x) if is_lua]
        wanted = f'"{command}" "resque:{key}'.encode()
        return max((sum(wanted in line for line in run) for run in runs), default=0)

    return measure


def promote_all(store):
    while delayed.promote(store)[0] == 0:
        pass
    delayed.promote_foreign(store, lambda _: True)


def test_promotion(app, site, most_in_a_script):
    app.named("Job").options(delay=0.000_001).enqueue_many((text,) for text in SIZES)
    assert 0 < most_in_a_script(lambda: promote_all(app.client()), "ZREM", "jobpool:delayed") <= 9
    assert len(site.waiting()) == len(SIZES)


def test_promotion_of_other_clients_items(app, site, most_in_a_script):
    items = [json.dumps({"class": "Job", "args": [text], "queue": "default"}) for text in SIZES]
    site.redis.rpush("resque:delayed:100", *items)
    site.redis.zadd("resque:delayed_queue_schedule", {"100": 100})
    assert 0 < most_in_a_script(lambda: promote_all(app.client()), "LREM", "delayed:100") <= 9
    assert [job["args"][0] for job in site.waiting()] == SIZES


def test_a_large_job_that_is_not_due_holds_up_no_item_of_another_client(app, site):
    app.named("Job").options(delay=3600).enqueue(LARGE * 10)
    site.redis.rpush("resque:delayed:100", '{"class":"Job","queue":"default"}')
    site.redis.zadd("resque:delayed_queue_schedule", {"100": 100})
    promote_all(app.client())
    assert len(site.waiting()) == 1


def test_a_delayed_enqueue_reads_no_other_job(app, site):
    app.named("Job").options(delay=60).enqueue(LARGE)
    app.named("Job").options(delay=3600).enqueue_many((n,) for n in range(100))
    assert site.redis.zcard("resque:jobpool:delayed") == 101
    assert not [name for name in site.redis.info("commandstats") if "range" in name]


def test_long_ids_count_towards_an_enqueues_size(app, most_in_a_script):
    def enqueue():
        app.named("Job").enqueue_many(((n,) for n in range(1000)), id=lambda n: f"{n:01000}")

    assert 0 < most_in_a_script(enqueue, "RPUSH", "queue:") < 600


@pytest.mark.matrix
@pytest.mark.parametrize("action", ["retry", "clear", "expire"])
def test_the_failed_list(app, site, most_in_a_script, action):
    fields = {"failed_at": "2001/01/01 00:00:00 UTC", "queue": "default"}
    records = [json.dumps(fields | {"payload": {"class": "Job", "args": [t]}}) for t in SIZES]
    site.redis.rpush("resque:failed", *records)
    failures = FailedList(app.client())

    def act():
        if action == "expire":
            while failures.expire(60):
                pass
        else:
            getattr(failures, action)(list(failures.newest_first()))

    assert 0 < most_in_a_script(act, "LINDEX", "failed") <= 9
    assert not len(failures) and "cmdstat_lrange" not in site.redis.info("commandstats")
    assert [job["args"][0] for job in site.waiting()] == (SIZES if action == "retry" else [])


def test_failures_that_are_gone_from_a_long_list(app, site, most_in_a_script):
    site.redis.rpush("resque:failed", *range(100_000))
    failures = FailedList(app.client())
    newest = [record for record, _ in zip(failures.newest_first(), range(20), strict=False)]
    site.redis.ltrim("resque:failed", 0, -11)
    assert 0 < most_in_a_script(lambda: failures.clear(newest), "LPOS", "failed") <= 3
    assert len(failures) == 99_980


@pytest.mark.parametrize(("command", "key"), [("LINDEX", "queue:"), ("HGET", "jobpool:held:")])
def test_the_search_for_orphaned_ids(app, site, most_in_a_script, command, key):
    site.redis.hset("resque:jobpool:unique", "orphan", "run\0default\0001")
    app.named("Job").enqueue_many((text,) for text in SIZES)
    site.redis.zadd("resque:jobpool:beats", {"worker": 1})
    site.redis.hset("resque:jobpool:held:worker", mapping=dict(enumerate(SIZES)))
    assert 0 < most_in_a_script(Cleanup(app.client()).end_orphans, command, key) <= 9
    assert not site.redis.exists("resque:jobpool:unique")


def test_the_stats(app, most_in_a_script):
    queues, replies = [f"q{n}" for n in range(40)], []
    for queue in queues:
        app.enqueue("Job", LARGE, queue=queue)

    def survey():
        replies.extend(Admin(app.client()).stats().queues)

    assert 0 < most_in_a_script(survey, "LINDEX", "queue:") <= 14
    assert [(queue.waiting, queue.lower_bound) for queue in replies] == [(1, False)] * 40


def test_few_changes_to_the_delayed_set_which_may_each_rehash_a_large_job(app, most_in_a_script):
    def enqueue():
        app.named("Job").options(delay=0.000_001).enqueue_many((n,) for n in range(200))

    assert most_in_a_script(enqueue, "ZADD", "jobpool:delayed") == 50
    assert most_in_a_script(lambda: promote_all(app.client()), "ZREM", "jobpool:delayed") == 50

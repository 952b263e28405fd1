"""Jobs that a limit holds back, and members of batches, as the interface sees and cancels them."""

import pytest
from limits.conftest import Claimer

import jobpool
from jobpool.fleet import Changed, Filter


@pytest.fixture
def deliver(app):
    @app.job(name="jobs.deliver", limit=jobpool.Limit("partner", running=1, per="tenant"))
    def deliver(tenant, number):
        pass

    return deliver


def test_parked_jobs_are_listed_cancelled_and_cleared(fleet, deliver, note, site):
    calls = [("big", n) for n in range(700)] + [(f"t{n}", 0) for n in range(600)]
    deliver.enqueue_many(calls)
    note.enqueue()
    rows, cursor = [], None
    while (page := fleet.jobs("waiting", Filter(job="*.deliver"), cursor=cursor, limit=170)).cursor:
        rows, cursor = rows + page.items, page.cursor
    rows += page.items
    assert sorted(tuple(row.args) for row in rows) == sorted(calls)
    assert all(f"limit partner for tenant={row.args[0]}" in row.why for row in rows)

    chosen = [row.ref for row in rows if row.args[0] == "t7" or row.args[1] % 2]
    assert fleet.cancel(chosen) == Changed(done=351)
    [limit], [queue] = fleet.limits(busiest=1), fleet.queues()
    assert (limit.waiting, limit.keys[0].waiting, queue.waiting) == (949, 350, 950)

    assert queue.why.reason == "unserved"
    deliver.enqueue("big", "new")
    assert fleet.clear_queue(queue.ref) == Changed(done=950)
    assert [row.args for row in fleet.all_jobs()] == [["big", "new"]]
    assert site.redis.llen("resque:jobpool:turns:default") == 1


def test_cancelled_members_end_their_batch(fleet, app, note):
    with app.batch() as empty:
        pass
    with app.batch() as batch:
        note.options(batch=batch).enqueue_many((n,) for n in range(3))
        note.options(batch=batch, delay=600).enqueue(3)
        note.options(after=batch.ended).enqueue("tidy")
    first = fleet.batches(limit=1)
    second = fleet.batches(cursor=first.cursor, limit=1)
    assert [each.id for each in first.items + second.items] == [batch.id, empty.id]
    assert (first.total, second.cursor) == (2, None)

    *members, tidy = fleet.all_jobs()
    assert tidy.why == f"it waits for batch {batch.id}, and no running pool serves the queue"
    fleet.cancel([row.ref for row in members if row.args[0] > 1])
    fleet.clear_queue(fleet.queues()[0].ref)
    assert (fleet.batch(batch.id).cancelled, fleet.batch(batch.id).pending) == (4, 0)
    assert [row.args for row in fleet.all_jobs("waiting")] == [["tidy"]]


def test_closing_jobs_and_replacements_are_listed_and_cancelled(fleet, app, note, site):
    with app.batch() as batch:
        note.options(batch=batch, delay=600).enqueue()
        note.options(after=batch.succeeded).enqueue_many((n,) for n in range(700))
    running = note.options(id="a", delay=600).enqueue()
    site.redis.hset("resque:jobpool:running", running.run, "worker\x001")  # as a claim would
    note.options(id="a", replace=True, queue="mail").enqueue(700)

    rows = list(fleet.all_jobs("waiting"))
    assert sorted(row.args[0] for row in rows) == list(range(701))
    assert (rows[-1].queue, fleet.job(ref=rows[-1].ref).job.why) == ("mail", rows[-1].why)
    assert "that it replaces" in rows[-1].why
    assert fleet.cancel(row.ref for row in rows[-3:]) == Changed(done=3)
    assert len(list(fleet.all_jobs("waiting"))) == 698


def test_parked_jobs_are_found_again_after_their_lane_has_moved(fleet, app, deliver):
    deliver.enqueue_many(("big", n) for n in range(40))
    worker = Claimer(app, ["default"], 1)
    worker.next()
    first = fleet.jobs("waiting", limit=10)
    assert [worker.next() for _ in range(3)] == [[("big", n)] for n in (1, 2, 3)]
    second = fleet.jobs("waiting", cursor=first.cursor, limit=100)
    rows = first.items + second.items
    assert [row.args[1] for row in rows] == list(range(1, 40))

    worker.give_back([worker.held.pop()])
    worker.flush()
    assert fleet.cancel([row.ref for row in rows[:-1]]) == Changed(done=36, gone=2)
    assert worker.all() == [("big", 39)]

"""Listing, finding and changing jobs through the interface, with no pool."""

import json
import logging
from datetime import UTC, datetime, timedelta

import pytest

import jobpool
from jobpool.fleet import Changed, Filter, listing
from jobpool.queue.cleanup import Cleanup
from jobpool.queue.cron import Cron


def firsts(rows):
    return [row.args[0] for row in rows]


def refs(rows):
    return [row.ref for row in rows]


def test_jobs_are_listed_by_state_and_found_by_each_filter(fleet, note, site):
    ada = note.enqueue("Ada", city='Zü"rich')
    note.options(queue="mail", id="m:1").enqueue("Bob")
    note.options(delay=600).enqueue("Cy")
    site.push("other", "Dee")
    site.redis.rpush("resque:queue:default", b"\xff")

    def found(state=None, **where):
        return [row.args[:1] for row in fleet.all_jobs(state, Filter(**where))]

    assert found() == [["Cy"], ["Ada"], ["Dee"], [], ["Bob"]]
    assert found("scheduled") == [["Cy"]]
    assert found(queue="mail") == found(id="m:1") == found(text="BOB") == [["Bob"]]
    assert found(job="*.oth?r") == found(test=lambda row: row.args == ["Dee"]) == [["Dee"]]
    assert found(grep='Zü"r') == found(id=ada.id) == [["Ada"]]
    assert found(grep="jobs.note") == found(grep="ada") == found(engine="rq") == []

    row = fleet.job(ada.id).job
    assert (row.id, row.state, row.kwargs) == (ada.id, "waiting", {"city": 'Zü"rich'})
    assert row.why == "no running pool serves the queue"
    counts = fleet.counts()
    assert (counts.waiting, counts.scheduled, counts.running, counts.failed) == (4, 1, 0, 0)


def test_pages_hold_their_place_while_workers_take_jobs(fleet, note, site):
    note.enqueue_many((n,) for n in range(30))
    first = fleet.jobs("waiting", limit=10)
    assert (firsts(first.items), first.looked, first.total) == (list(range(10)), 10, 30)
    site.redis.lpop("resque:queue:default", 4)
    site.redis.hincrby("resque:jobpool:taken", "default", 4)
    assert firsts(fleet.jobs("waiting", cursor=first.cursor, limit=10).items) == list(range(10, 20))
    assert fleet.job(ref=first.items[7].ref).job.args == [7]
    assert fleet.job(ref=first.items[2].ref) is None


def test_scheduled_jobs_of_one_due_time_are_each_listed_once(fleet, note):
    due = datetime.now(UTC) + timedelta(hours=1)
    for n in range(25):
        note.options(at=due + timedelta(seconds=n // 10)).enqueue(n)
    rows, cursor = [], None
    while (page := fleet.jobs("scheduled", cursor=cursor, limit=4)).cursor:
        rows, cursor = rows + page.items, page.cursor
    assert sorted(firsts(rows + page.items)) == list(range(25))
    assert fleet.cancel(refs(rows[::2])) == Changed(done=12)
    assert firsts(fleet.all_jobs("scheduled")) == firsts(rows[1::2] + page.items)


def test_a_search_goes_in_steps_that_say_how_far_they_have_looked(fleet, note, monkeypatch):
    monkeypatch.setattr(listing, "STEP", 0)
    note.enqueue_many((f"n{n}.",) for n in range(1000))
    page = fleet.jobs("waiting", Filter(grep="n999."))
    assert not page.items and 0 < page.looked < page.total == 1000
    assert firsts(fleet.all_jobs("waiting", Filter(grep="n999."))) == ["n999."]


def test_cancelling_ends_records_frees_ids_and_follows_jobs_that_moved(fleet, note, kept, site):
    note.enqueue("stays")
    first, recorded = note.enqueue("first"), kept.enqueue("recorded")
    note.options(id="a").enqueue("unique")
    site.push("note", "foreign")
    note.options(delay=600).enqueue("later")
    rows = [row for row in fleet.all_jobs() if row.args != ["stays"]]
    assert first.cancel()  # which shifts those behind it
    assert fleet.run_now(refs(rows[:1])) == Changed(done=1)

    assert fleet.count(refs(rows)) == 5
    assert fleet.cancel(refs(rows)) == Changed(done=4, gone=1)
    assert firsts(fleet.all_jobs("waiting")) == ["stays"]
    assert recorded.status().state == "cancelled"
    assert [row.id for row in fleet.all_jobs("cancelled")] == [recorded.id]
    assert note.options(id="a").enqueue("again")
    assert fleet.cancel_job("a") == Changed(done=1)
    assert fleet.cancel_job("a") == Changed(gone=1)


def test_a_job_that_is_marked_as_cancelled_is_not_listed(fleet, note, kept):
    note.enqueue_many((n,) for n in range(600))
    deep = kept.enqueue("deep")
    note.enqueue_many((n,) for n in range(600))
    assert deep.cancel()
    assert fleet.counts().waiting == 1201
    assert len(list(fleet.all_jobs("waiting"))) == 1200


def test_run_now_keeps_the_id_and_the_record(fleet, kept, site):
    handle = kept.options(id="a", delay=600).enqueue(1)
    ref = fleet.job("a").job.ref
    assert fleet.run_now([ref]) == Changed(done=1)
    assert fleet.run_now([ref]) == Changed(gone=1)
    assert handle.status().state == "waiting" and not kept.options(id="a").enqueue(2)
    assert site.waiting()[0]["jobpool"]["at"] <= datetime.now(UTC).timestamp() * 1e6
    assert fleet.cancel([fleet.job("a").job.ref]) == Changed(done=1)


def test_clearing_a_queue_touches_only_the_jobs_that_were_counted(fleet, note, kept, site, caplog):
    note.enqueue_many((n,) for n in range(1200))
    handle, gone = kept.options(id="a").enqueue(), note.enqueue()
    site.push("note", "foreign")
    [queue] = fleet.queues()
    gone.cancel()
    note.enqueue("new")
    with caplog.at_level(logging.INFO, "jobpool.fleet"):
        assert fleet.count([queue.ref]) == queue.waiting == 1203
        assert fleet.acting_as("ada\n").clear_queue(queue.ref) == Changed(done=1202, gone=1)
    assert caplog.messages == ["cleared the queue 'default' of 1,202 job(s), for 'ada\\n'"]
    assert fleet.clear_queue(queue.ref).done == 0
    assert [job["args"] for job in site.waiting()] == [["new"]]
    assert handle.status().state == "cancelled" and kept.options(id="a").enqueue()


@pytest.mark.parametrize("text", ["", "x", "ü", "e30", json.dumps([])])
def test_text_that_is_no_ref_is_refused(fleet, text):
    for use in (fleet.cancel, fleet.retry, fleet.count, lambda refs: fleet.clear_queue(*refs)):
        with pytest.raises(ValueError, match="is no ref"):
            use([text])


def test_an_acl_that_lacks_a_new_command_has_it_named(server, note):
    server.client.execute_command("ACL", "SETUSER", "old", "on", ">a", "~*", "+@all", "-zcount")
    note.options(delay=600).enqueue()
    with pytest.raises(jobpool.RedisUnavailable, match=r"(?i)zcount"):
        jobpool.Fleet(server.url.replace("//", "//old:a@"), "resque").jobs("scheduled")


def test_schedules_are_published_despite_a_cleanup_and_again_after_a_flush(fleet, app, site):
    app.cron("0 3 * * *", name="jobs.nightly")(lambda: None)
    client, cleanup = app.client(), Cleanup(fleet.client)
    cron, run = Cron(client, app.schedules, "pool"), client.run
    client.run = lambda *arguments: cleanup.forget_schedules(()) or run(*arguments)
    for _ in range(2):
        site.redis.flushall()
        cron.fire_due()
        assert [schedule.name for schedule in fleet.schedules()] == ["jobs.nightly"]
    assert fleet.run_schedule("jobs.nightly") == site.waiting()[0]["jobpool"]["id"]
    assert fleet.run_schedule("jobs.nightly") is None

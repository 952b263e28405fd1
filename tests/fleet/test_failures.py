"""Groups of failures, and acting on them while the list changes."""

import json
import random
import time
from datetime import UTC, datetime, timedelta

import pytest

from jobpool.fleet import Changed, Filter, failure_groups

FAILED = "resque:failed"
NOW = int(time.time())


def record(number, age=0, job=None, exception="E"):
    failed_at = time.strftime("%Y/%m/%d %H:%M:%S UTC", time.gmtime(NOW - age))
    payload = {"class": job or ("odd" if number % 2 else "even"), "args": [number]}
    fields = {"failed_at": failed_at, "payload": payload, "exception": exception}
    return json.dumps(fields | {"error": f"no {number}", "backtrace": ["a:1"], "queue": "default"})


def numbers(jobs):
    return [job.get("payload", job)["args"][0] for job in jobs]


def group_of(fleet, job, **where):
    [group] = fleet.failure_groups(Filter(job=job, **where)).items
    return group


def test_groups_are_of_the_newest_ten_thousand_and_go_on_in_steps(fleet, site):
    site.redis.rpush(FAILED, *(record(n, age=10_050 - n) for n in range(10_050)), "not json")
    page = fleet.failure_groups()
    assert (page.looked, page.total) == (10_000, 10_051)
    assert [(g.job, g.count) for g in page.items] == [
        *(("odd", 5000), ("even", 4999), ("(unreadable record)", 1))
    ]
    odd = page.items[0]
    assert (NOW - odd.last_seen.timestamp(), NOW - odd.first_seen.timestamp()) == (1, 9999)
    assert (odd.error, fleet.job(ref=odd.latest).backtrace) == ("no 10049", ["a:1"])

    older = fleet.failure_groups(cursor=page.cursor)
    assert (sum(g.count for g in older.items), older.looked, older.cursor) == (51, 10_051, None)
    assert fleet.retry([odd.ref]) == Changed(done=5000)
    assert numbers(site.waiting()) == list(range(51, 10_050, 2))


def test_since_stops_at_older_failures(fleet, site):
    site.redis.rpush(FAILED, *(record(n, age=3000 - n) for n in range(3000)))
    where = Filter(since=datetime.fromtimestamp(NOW, UTC) - timedelta(seconds=10))
    assert [row.args[0] for row in fleet.all_jobs("failed", where)] == list(range(2999, 2989, -1))
    page = fleet.failure_groups(where)
    assert [group.count for group in page.items] == [5, 5] and page.looked <= 1000


@pytest.mark.parametrize("seed", range(12))
def test_a_group_never_takes_a_failure_that_it_did_not_count(fleet, site, monkeypatch, seed):
    monkeypatch.setattr(failure_groups, "NEWEST", 900)
    chance, per_second = random.Random(seed), (1, 7, 5000)[seed % 3]
    records = [record(n, age=(2000 - n) // per_second) for n in range(2000)]
    site.redis.rpush(FAILED, *records[:1500])
    group, counted = group_of(fleet, "odd"), set(range(601, 1500, 2))
    ends = [(), (1499,), (601,), (601, 1499)][seed // 3]
    removed = {*chance.sample(range(603, 1497), 200), *range(300), *ends}
    for n in removed:
        site.redis.lrem(FAILED, 1, records[n])
    site.redis.rpush(FAILED, *records[1500:])

    changed, retried = fleet.retry([group.ref]), set(numbers(site.waiting()))
    assert retried <= counted - removed
    assert (changed.done, changed.gone) == (len(retried), group.count - len(retried))
    if per_second == 1 or not ends:
        assert retried == counted - removed
    assert fleet.retry([group.ref]).done == 0


def test_equal_records_are_counted_and_later_ones_kept(fleet, site):
    site.redis.rpush(FAILED, *[record(1)] * 700)
    group = group_of(fleet, "odd")
    site.redis.rpush(FAILED, record(1))
    assert fleet.delete([group.ref]) == Changed(done=700)
    assert len(site.failures()) == 1


def test_a_selection_is_found_after_the_list_has_shifted(fleet, site):
    site.redis.rpush(FAILED, *(record(n, age=3000 - n) for n in range(3000)))
    rows = fleet.jobs("failed", limit=4).items
    site.redis.ltrim(FAILED, 1500, -2)
    site.redis.rpush(FAILED, *map(record, range(3000, 5000)))
    assert fleet.retry([row.ref for row in rows[:3]], to="slow") == Changed(done=2, gone=1)
    assert numbers(site.waiting("slow")) == [2997, 2998]
    assert fleet.delete([rows[3].ref, rows[3].ref]) == Changed(done=1)


def test_a_groups_ref_keeps_the_filter_that_it_was_made_under(fleet, site):
    site.redis.rpush(FAILED, *(record(n, job="a[1]") for n in range(30)), record(7, exception="F"))
    assert fleet.delete([group_of(fleet, "a[1]", grep="7").ref]) == Changed(done=3)
    assert numbers(site.failures()) == [*(n for n in range(30) if n % 10 != 7), 7]

"""What one page costs Redis when there is very much in it, in requests and in bytes."""

import json

import pytest

from jobpool.fleet import Filter

pytestmark = pytest.mark.full

MILLION, QUEUES = 1_000_000, 5000
FILL = """
for n = tonumber(ARGV[3]), ARGV[3] + 49999 do
  redis.call('RPUSH', ARGV[1], string.format(ARGV[2], n % 20, n, n))
end
"""
JOB = '{"class":"jobs.n%d","args":[%d],"jobpool":{"run":"%024x","at":1700000000000000}}'
FRAMES = json.dumps([f"/srv/app/shop/billing.py:{n}:in charge" for n in range(8)])
FAILURE = (
    f'{{"failed_at":"2026/01/02 03:04:05 UTC","payload":{JOB},"exception":"ValueError",'
    f'"error":"no luck","backtrace":{FRAMES},"worker":"host-1:1:big","queue":"again"}}'
)


def fill(redis):
    for start in range(0, MILLION, 50_000):
        redis.eval(FILL, 0, "resque:queue:big", JOB, start)
        redis.eval(FILL, 0, "resque:failed", FAILURE, start)
    with redis.pipeline(transaction=False) as pipeline:
        for n in range(QUEUES):
            pipeline.sadd("resque:queues", f"q{n}", "big").rpush(
                f"resque:queue:q{n}", JOB % (1, n, n)
            )
        pipeline.execute()


def test_each_page_takes_few_requests_and_bytes(fleet, server):
    redis = server.client
    fill(redis)

    def within(requests, kibibytes, read):
        redis.config_resetstat()
        found, stats = read(), redis.info("stats")
        assert stats["total_reads_processed"] <= requests
        assert stats["total_net_output_bytes"] <= kibibytes * 1024
        return found

    assert len(within(30, 400, fleet.queues)) == QUEUES + 1
    assert within(50, 400, fleet.counts).failed == MILLION
    waiting = within(40, 400, lambda: fleet.jobs("waiting"))
    failures = within(10, 60, lambda: fleet.jobs("failed"))
    groups = within(40, 7000, fleet.failure_groups)
    assert (len(groups.items), groups.looked, groups.total) == (20, 10_000, MILLION)
    for row in (waiting.items[-1], failures.items[-1]):
        assert within(20, 20, lambda row=row: fleet.job(row.id, ref=row.ref)).job == row
    search = fleet.jobs("waiting", Filter(grep="nowhere"))
    assert 0 < search.looked < search.total == MILLION + QUEUES

    assert within(150, 8000, lambda: fleet.retry([groups.items[0].ref])).done == 500
    assert "cmdstat_lpos" not in redis.info("commandstats")


def test_large_jobs_after_tiny_ones_make_no_large_reply(fleet, server, note):
    failure = '{"payload": {"class": "a", "args": ["%s"]}, "exception": "E", "queue": "default"}'
    for size in [1] * 10 + [2**20] * 30 + [1] * 10:
        note.enqueue("x" * size)
        note.options(delay=600).enqueue("x" * size)
        server.client.rpush("resque:failed", failure % ("x" * size))

    run, sizes = fleet.client.run, []

    def measured(*arguments):
        before = server.client.info("stats")["total_net_output_bytes"]
        reply = run(*arguments)
        sizes.append(server.client.info("stats")["total_net_output_bytes"] - before)
        return reply

    fleet.client.run = measured
    rows = list(fleet.all_jobs())
    assert fleet.cancel(row.ref for row in rows if row.state != "failed").done == 100
    assert fleet.retry(group.ref for group in fleet.failure_groups().items).done == 50
    assert fleet.clear_queue(fleet.queues()[0].ref).done == 50
    assert 2**20 < max(sizes) < 2.1 * 2**20


def test_a_full_redis_can_be_paused_and_emptied(fleet, server, note):
    note.enqueue_many((n,) for n in range(10))
    note.options(delay=600).enqueue()
    server.client.config_set("maxmemory", 1)
    fleet.pause("default")
    assert fleet.cancel(row.ref for row in fleet.jobs(limit=3).items).done == 3
    assert fleet.clear_queue(fleet.queues()[0].ref).done == 8

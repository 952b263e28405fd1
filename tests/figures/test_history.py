"""What is kept in Redis: sums over pools, of a fixed size."""

import msgspec
import pytest

from jobpool.queue import publishing
from jobpool.queue.history import BY_JOB, SPANS, Deploy, read_deploys, read_history
from jobpool.queue.pools import PoolInfo
from jobpool.queue.publishing import News
from jobpool.store import Figures
from support import until

POOL = PoolInfo(
    **dict.fromkeys(("id", "pool", "appname", "environment", "host", "release", "version"), "x"),
    **dict.fromkeys(("problems", "stores", "groups", "workers"), ()),
    pid=1,
    started=0,
    phase="running",
    healthy=True,
    paused=False,
    memory=0,
)


@pytest.fixture
def publish(published):
    def publish(id, number=0, figures=None, deploy=None, lease=30):
        pool = msgspec.structs.replace(POOL, id=id)
        publishing.publish(published.client, pool, News(number, figures or {}, deploy), lease)

    return publish


def test_pools_add_up_and_a_repeated_request_counts_once(published, publish):
    figures = {'job: "é"\0\n': Figures(3, 1, 1.5, 2, 0.5)}
    for id, number in (("a", 1), ("a", 1), ("b", 1), ("a", 2)):
        publish(id, number, figures)

    assert published.counts() == {'job: "é"\0\n': (9, 3)}
    for span, ring in SPANS.items():
        history = read_history(published.client, span)
        assert history.total == Figures(9, 3, 4.5, 6, 1.5)
        assert len(history.points) == ring.length
        assert 0 <= history.now - history.points[-1].start < ring.step


def test_a_period_takes_the_place_of_the_oldest(server, published, publish):
    ring, stale = SPANS["hour"], "60 5 5 0 0 0"
    server.client.hset("resque:jobpool:history:60", mapping=dict.fromkeys(range(60), stale))
    for place in range(BY_JOB.length):
        old = {"start": 60, "names": 500, "job:old": stale}
        server.client.hset(f"resque:jobpool:job_history:{place}", mapping=old)
    publish("a", 1, {"new": Figures(1)})

    assert read_history(published.client, "hour").total == Figures(1)
    assert server.client.hlen("resque:jobpool:history:60") == ring.length
    assert published.counts() == {"new": (1, 0)}


def test_names_past_the_bound_are_summed(published, publish):
    for pool in "ab":
        publish(pool, 1, {f"{pool}{n}": Figures(1) for n in range(400)})
    counts = published.counts()
    assert len(counts) <= 501 and sum(attempts for attempts, _ in counts.values()) == 800
    assert counts["(other)"][0] >= 300


def test_a_rollout_over_many_pools_is_one_deploy(published, publish):
    steps = "start 1 a, start 1 b, swap 2 a, swap 2 b, start 2 c, swap 2 a, swap 1 b"
    for number, (kind, release, pool) in enumerate(map(str.split, steps.split(","))):
        deploy = Deploy(kind=kind, release=release, appname="shop", host="x", pool=pool)
        publish(pool, number, deploy=deploy)
    marked = [f"{each.kind} {each.release} {each.pool}" for each in read_deploys(published.client)]
    assert marked == ["swap 1 b", "swap 2 a", "swap 2 a", "start 1 a"]


def test_a_silent_pool_is_forgotten_by_the_others(server, published, publish):
    publish("dead", lease=0.01)
    until(lambda: not published.pools())
    publish("living")
    assert server.client.hkeys("resque:jobpool:pool_reports") == [b"living"]


def test_many_pools_are_read_in_pages(published, publish):
    for number in range(600):
        publish(str(number), lease=300)
    assert len(published.pools()) == 600

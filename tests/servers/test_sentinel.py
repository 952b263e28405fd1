import pytest

import jobpool
from servers.rigs import Certificate, Replicated
from servers.trials import does_its_work, refusal
from support import until


@pytest.fixture
def replicated(request, tmp_path, new_server):
    certificate = Certificate(tmp_path) if getattr(request, "param", "") == "tls" else None
    rig = Replicated(tmp_path, new_server, certificate)
    try:
        rig.sentinel.start()
        yield rig
    finally:
        rig.sentinel.stop()


@pytest.mark.parametrize(
    "replicated", ["plain", pytest.param("tls", marks=pytest.mark.full)], indirect=True
)
def test_a_pool_and_a_producer_follow_a_failover(replicated, new_site):
    site = new_site(replicated.master)
    site.env["REDIS_URL"] = replicated.url
    site.config("{default: 1, idle: 1}")
    pool, producer = site.start(), jobpool.App(replicated.url, "resque")
    workers = pool.workers()
    site.hold("across")
    producer.enqueue("jobs.note", "before")

    replicated.crash_master()
    site.open("across")
    until(replicated.has_failed_over, timeout=60)
    site.redis = replicated.replica.client
    producer.enqueue("jobs.note", "after", queue="idle")

    until(lambda: site.redis.get("resque:stat:processed") == b"3")
    assert sorted(site.values("note")) == ["after", "before"]
    assert site.values("start") == ["across"]
    assert pool.workers() == workers
    assert "secret" not in site.log()


@pytest.mark.full
@pytest.mark.parametrize("replicated", ["plain", "tls"], indirect=True)
def test_all_the_work_by_way_of_a_sentinel(replicated, new_site):
    does_its_work(new_site(replicated.master), replicated.url)


def test_mistakes_in_the_url_are_named(replicated, new_site):
    site, url = new_site(replicated.master), replicated.url
    assert "a Sentinel refuses us" in refusal(site, url.replace("watch-", "wrong-"))
    assert "invalid username-password" in refusal(site, url.replace("data-", "wrong-"))
    direct = replicated.sentinel.url.replace("//", "//:watch-secret@")
    assert "is a Sentinel" in refusal(site, direct)
    with pytest.raises(jobpool.RedisUnavailable, match="knows no service 'other'") as raised:
        jobpool.App(url.replace("/main/", "/other/"), "resque").enqueue("Job")
    assert "secret" not in str(raised.value)

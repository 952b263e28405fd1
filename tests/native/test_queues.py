"""Which job a worker takes next, and what waiting for one costs."""

import signal

from native.rig import await_calm, await_heartbeats, await_watcher, calls, held, job, push_all

from support import holds_for, until


def test_every_fetch_starts_again_at_the_first_queue(site):
    site.config('"high,default,low": 1')
    site.start()
    site.hold("first", queue="low")
    for queue in ("low", "default", "high"):
        push_all(site, [job("note", f"{queue}{n}") for n in (1, 2)], queue)
    site.open("first")
    site.await_event("note", count=6)
    assert site.values("note") == ["high1", "high2", "default1", "default2", "low1", "low2"]


def test_a_waiting_worker_woken_by_a_low_queue_still_takes_the_high_one(site):
    site.config('"high,low": 1')
    site.start()
    await_watcher(site)
    both = site.redis.pipeline()
    both.rpush("resque:queue:low", job("note", "low"))
    both.rpush("resque:queue:high", job("note", "high")).execute()
    site.await_event("note", count=2)
    assert site.values("note") == ["high", "low"]


def test_fair_order_takes_the_queues_in_turn(site):
    site.config('"a,b": 1\nsettings: {order: fair}')
    site.app("@app.job\ndef slow(value): time.sleep(0.005); record('note', value)")
    for queue in "ab":
        push_all(site, [job("slow", queue)] * 3, queue)
    site.run("--burst")
    assert site.values("note") == list("ababab")


def test_globs_are_sorted_skip_exclusions_and_find_new_queues(site):
    site.config('"urgent,mail_*,!mail_bulk": 1')
    for queue in ("mail_b", "mail_bulk", "other", "mail_a", "urgent"):
        site.push("note", queue, queue=queue)
    site.start()
    site.await_event("note", count=3)
    await_watcher(site)
    site.push("note", "mail_new", queue="mail_new")
    site.await_event("note", count=4)
    assert site.values("note") == ["urgent", "mail_a", "mail_b", "mail_new"]
    assert len(site.waiting("mail_bulk")) == len(site.waiting("other")) == 1


def test_a_glob_finds_a_queue_that_a_bare_push_has_made(site):
    site.config('"mail_*,!mail_bulk": 1')
    site.start()
    for queue in ("other", "mail_bulk", "mail_eu"):
        site.redis.rpush(f"resque:queue:{queue}", job("note", queue))
    site.await_event("note", "mail_eu")
    assert site.redis.smembers("resque:queues") == {b"mail_eu"}


def test_a_burst_finds_such_a_queue_too(site):
    site.config('"mail_*": 1')
    site.redis.rpush("resque:queue:mail_eu", job("note", 1))
    site.run("--burst")
    assert site.values("note") == [1]


def test_a_broken_queue_hides_no_other(site):
    site.config('"*": 1')
    site.redis.sadd("resque:queues", "a_string", b"b\xff")
    site.redis.set("resque:queue:a_string", "not a list")
    site.push("note", "no queue list can name this", queue="c\0d")
    site.start()
    site.push("note", "served", queue="z")
    site.await_event("note", "served")
    assert site.values("note") == ["served"]
    assert len(site.waiting("c\0d")) == 1


def test_queues_past_the_sixteenth_are_served_in_order_on_no_more_connections(site):
    queues = [f"q{n:02}" for n in range(40)]
    site.config(f'"{",".join(queues)}": 1')
    site.start()
    await_watcher(site)
    site.hold("far", queue="q39")
    assert site.redis.info("clients")["connected_clients"] < 25
    for queue in reversed(queues):
        site.push("note", queue, queue=queue)
    site.open("far")
    site.await_event("note", count=40)
    assert site.values("note") == queues


def test_an_enqueue_past_the_sixteenth_queue_needs_no_poll(remote, proxy):
    site = remote
    site.config('"{}": 1'.format(",".join(f"q{n:02}" for n in range(40))))
    # The worker's polls ask for other queues, and so find nothing.
    proxy.rewrite = lambda data: data.replace(b":q3", b":z3") if b"EXISTS\r" in data else data
    site.start()
    await_watcher(site)
    site.python("jobs.note.options(queue='q39').enqueue('now')")
    site.await_event("note", "now")
    site.python("jobs.note.options(queue='q38', delay=0.1).enqueue('later')")
    site.await_event("note", "later")


def test_idle_workers_block_and_a_job_wakes_only_one(site):
    site.config("default: 12")
    site.start().await_workers(12, "Waiting")
    site.redis.config_resetstat()
    # A worker that polled would run scripts all the time. Beats and renewed waits are a few.
    await_heartbeats(site, 2)
    assert site.redis.info("clients")["blocked_clients"] <= 2
    assert calls(site, "evalsha") < 12 + 20

    site.redis.config_resetstat()
    for number in range(30):
        site.push("note", number)
        site.await_event("note", number)
    # Twelve waiters would need 360 of each.
    assert calls(site, "blmove") < 2 * 30
    assert calls(site, "evalsha") < 4 * 30


def test_a_short_job_goes_to_the_free_worker_whichever_queue_it_is_in(site):
    site.config('"a,b,c": 3')
    site.start()
    busy = {site.hold("one", queue="a"), site.hold("two", queue="b")}
    for number, queue in enumerate("abcabc"):
        site.push("note", number, queue=queue)
        assert site.await_event("note", number)["pid"] not in busy


def test_jobs_arriving_on_many_queues_at_once_run_once_each(site):
    site.config('"a,b,c": 2\n"c,b": 2')
    site.start()
    for wave in range(40):
        together = site.redis.pipeline()
        for queue in "abc":
            together.rpush(f"resque:queue:{queue}", job("note", f"{queue}{wave}"))
        together.execute()
        site.await_event("note", count=3 * (wave + 1))
    await_calm(site)
    assert sorted(site.values("note")) == sorted(f"{q}{n}" for q in "abc" for n in range(40))


def test_resques_pause_key_stops_all_fetching_until_it_is_lifted(site):
    site.config("default: 2")
    site.start()
    site.hold("running")
    site.redis.set("resque:pause-all-workers", " TRUE\n")
    site.push("note", "later")
    site.open("running")
    until(lambda: not held(site))
    holds_for(0.6, lambda: len(site.waiting()) == 1)
    site.redis.set("resque:pause-all-workers", "false")
    site.await_event("note", "later")


def test_a_paused_worker_leaves_no_claim_standing(site):
    pool = site.start()
    await_watcher(site)
    pool.signal(signal.SIGUSR2)
    pool.await_workers(1, "Paused")
    site.push("note", "later")
    holds_for(0.3, lambda: len(site.waiting()) == 1)
    pool.signal(signal.SIGCONT)
    site.await_event("note", "later")

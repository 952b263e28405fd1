"""A busy pool goes from 0.1.0 to the current code and back."""

import threading
from collections import Counter
from itertools import accumulate, count

import rq

from support import until

COUNTS = {"default": 2, "legacy": 2}
CONFIG = f"""
    default: {COUNTS["default"]}
    legacy: {COUNTS["legacy"]}
    settings:
      groups:
        legacy: {{engine: rq}}
"""


def keep_busy(site, sent, enough):
    """Keeps some jobs waiting in both queues. Each is named `queue:number`."""
    legacy, numbers = rq.Queue("legacy", connection=site.redis), count()
    while not enough.wait(0.01):
        if site.redis.llen("resque:queue:default") < 10:
            sent.append(f"default:{next(numbers)}")
            site.push("work", sent[-1])
        if len(legacy) < 10:
            sent.append(f"legacy:{next(numbers)}")
            legacy.enqueue("jobs.plain_work", sent[-1])


def queue_of(event):
    return event["value"].partition(":")[0]


def test_no_job_is_lost_or_repeated_and_no_count_exceeded(site, old, new):
    def await_work_by(release):
        since = len(site.events("end"))

        def both_groups_work():
            done = Counter(queue_of(e) for e in site.events("end")[since:] if release.ran(e))
            return all(done[queue] >= 5 for queue in COUNTS)

        until(both_groups_work)

    def hold_a_slot_of_each_group(gate):
        site.push("hold", f"default:{gate}")
        rq.Queue("legacy", connection=site.redis).enqueue("jobs.plain_hold", f"legacy:{gate}")
        names = [f"{queue}:{gate}" for queue in COUNTS]
        sent.extend(names)
        return names, [site.await_event("start", name) for name in names]

    site.config(CONFIG)
    link, sent, enough = site.path / "venv", [], threading.Event()
    link.symlink_to(old.path)
    command = link / "bin/jobpool"  # which a swap looks up afresh
    site.start(program=command)
    producer = threading.Thread(target=keep_busy, args=(site, sent, enough))
    producer.start()
    try:
        await_work_by(old)
        for gate, (running, coming) in enumerate([(old, new), (new, old)]):
            gates, starts = hold_a_slot_of_each_group(f"held-{gate}")
            assert all(map(running.ran, starts))
            link.unlink()
            link.symlink_to(coming.path)
            site.run("swap", program=command)
            await_work_by(coming)  # beside the jobs that the other release still runs
            site.open(*gates)
            await_work_by(coming)
    finally:
        enough.set()
        producer.join()
    until(lambda: set(site.values("end")) == set(sent))
    site.run("stop", program=command)

    assert sorted(site.values("start")) == sorted(site.values("end")) == sorted(sent)
    for queue, most in COUNTS.items():
        steps = [1 if e["kind"] == "start" else -1 for e in site.events() if queue_of(e) == queue]
        assert max(accumulate(steps)) == most
    assert not site.failures() and not site.redis.zcard("rq:failed:legacy")
    assert site.redis.zcard("rq:finished:legacy") == sum("legacy" in name for name in sent)

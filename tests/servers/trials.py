"""What each kind of server is put through."""

import json
import signal

from support import Pool, until

APP = """
    @app.job(keep_result=60)
    def double(number):
        return 2 * number

    @app.cron("* * * * * *")
    def tick():
        record("tick")
"""
PRODUCER = """
    jobs.fail.enqueue("on purpose")
    print(jobs.double.options(id="once", delay=0.05).enqueue(21).result(timeout=30))
"""


def does_its_work(site, url):
    """Results, delays, ids, cron, failures, recovery and a clean stop, all by way of `url`."""
    site.env["REDIS_URL"] = url
    site.app(APP)
    pool = site.start()
    assert site.python(PRODUCER) == "42"
    assert [failure["error"] for failure in site.failures()] == ["on purpose"]

    Pool(site.hold("killed")).signal(signal.SIGKILL)
    site.await_event("start", "killed", count=2)
    site.open("killed")
    site.await_event("tick")
    assert json.loads(site.run("status", "--json").stdout)["queues"][0]["name"] == "default"

    pool.signal(signal.SIGQUIT)
    assert pool.wait() == 0
    until(lambda: not site.processes())
    assert not site.redis.keys("resque:worker*")
    assert "secret" not in site.log()


def refusal(site, url):
    """What a pool says as it gives up, long before its `boot_timeout`."""
    site.config("{default: 2, settings: {boot_timeout: 1h}}")
    done = site.run(env={"REDIS_URL": url}, status=None)
    said = done.stdout + done.stderr
    assert done.returncode in (1, 2), said
    assert "Traceback" not in said
    assert "secret" not in said
    until(lambda: not site.processes())
    return done.stderr.splitlines()[-1]

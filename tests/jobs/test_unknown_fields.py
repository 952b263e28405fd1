"""What a later release or another tool puts under `jobpool` in a payload."""

import re

import pytest

from support import until

UNKNOWN = b'"future":{"run":"other","n":[12345678901234567890123, 1.10]}'


@pytest.mark.parametrize(("job", "count"), [("raises", b'"tries":1'), ("dies", b'"deaths":2')])
def test_it_is_kept_through_retries_deaths_and_failed_retry(site, job, count):
    site.app("""
        @app.job(retries=1)
        def raises():
            raise jobpool.Retry(delay=0)

        @app.job
        def dies():
            os._exit(1)
    """)
    payload = b'{"class":"jobs.%s","args":[],"jobpool":{"run":"a","at":1,%s}}'
    site.redis.rpush("resque:queue:default", payload % (job.encode(), UNKNOWN))
    site.start()
    record = until(lambda: site.redis.lindex("resque:failed", 0))
    assert UNKNOWN in record and count in record

    site.run("stop")
    site.run("failed", "retry", "--all")
    again = site.redis.lindex("resque:queue:default", 0)
    assert re.search(rb'"jobpool":\{"run":"a",%s,"at":\d{16}\}\}$' % re.escape(UNKNOWN), again)

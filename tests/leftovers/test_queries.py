"""An interrupted job's query does not run on in PostgreSQL."""

import pytest

from support import until

DJANGO = """
import sys
if DRIVER == "psycopg2":
    sys.modules["psycopg"] = None  # Django prefers that one
import django
from django.conf import settings
settings.configure(DATABASES={{"default": {server.django!r}}})
django.setup()
from django.db import connection, transaction

def query(sql):
    with transaction.atomic(), connection.cursor() as cursor:
        cursor.execute(sql)
"""

SQLALCHEMY = """
import functools

@functools.cache
def database():
    import sqlalchemy
    return sqlalchemy.create_engine({server.url!r}.replace(":", f"+{{DRIVER}}:", 1))

def query(sql):
    with database().begin() as connection:
        connection.exec_driver_sql(sql)
"""

JOBS = """
import asyncio
from concurrent.futures import ThreadPoolExecutor

@app.job
def slow():
    try:
        query("select pg_sleep(600)")
    finally:
        query("select pg_sleep(0.6)")
        record("cleaned up")

@app.job
def slow_in_thread():
    ThreadPoolExecutor().submit(query, "select pg_sleep(600)").result()

@app.job
async def slow_async():
    await asyncio.to_thread(query, "select pg_sleep(600)")

@app.job
def quick():
    query("select 1")
    record("quick")
"""

SLEEPING = "select 1 from pg_stat_activity where wait_event = 'PgSleep'"
LIBRARIES = {"django": DJANGO, "sqlalchemy": SQLALCHEMY}
OTHER_ENGINES = ("fork_per_job", "rq", "rq-no-fork", "custom")
CASES = [
    ("native", "slow"),
    *(
        pytest.param("native", job, marks=pytest.mark.full)
        for job in ("slow_in_thread", "slow_async")
    ),
    *(pytest.param(engine, "slow", marks=pytest.mark.full) for engine in OTHER_ENGINES),
]


@pytest.mark.full
@pytest.mark.parametrize("driver", ["psycopg", "psycopg2"])
@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize(("shop", "job"), CASES, indirect=["shop"])
def test_a_timeout_cancels_the_query_and_spares_the_worker(
    shop, job, library, driver, site, postgres
):
    def cancellations():
        return postgres.log().count("canceling statement due to user request")

    before, setup = cancellations(), LIBRARIES[library].format(server=postgres)
    pool = shop.start(f"DRIVER = {driver!r}\n{setup}{JOBS}", "timeout: 3")
    workers = pool.workers()
    shop.enqueue(job)
    shop.enqueue("quick")
    site.await_event("quick")
    until(lambda: not postgres.query(SLEEPING))
    assert cancellations() == before + 1
    assert len(site.events("cleaned up")) == (job == "slow")
    assert pool.workers() == workers
    if shop.engine in ("native", "fork_per_job"):
        assert [failure["exception"] for failure in site.failures()] == ["JobTimeout"]


def test_so_does_a_cancellation_of_a_job_that_waits_in_c(shop, site, postgres):
    pool = shop.start(f"DRIVER = 'psycopg2'\n{DJANGO.format(server=postgres)}{JOBS}")
    workers = pool.workers()
    site.python("jobs.slow.options(id='slow').enqueue()")
    until(lambda: postgres.query(SLEEPING))
    assert site.python("print(jobs.app.find('slow').cancel())") == "True"
    site.await_event("cleaned up")
    assert not postgres.query(SLEEPING)
    assert pool.workers() == workers

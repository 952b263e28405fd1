"""Connections from the import to DuckDB and MySQL, and those of asyncio's clients."""

import getpass
import os
import shutil
import subprocess
import tempfile

import pytest

from support import until
from support.shop import shops

pytestmark = [pytest.mark.full, pytest.mark.timeout(600)]

DUCKDB = """
    import duckdb, gc

    HELD = {"in memory": duckdb.connect(config={"threads": 3})}
    HELD["in memory"].sql("create table numbers as select range as n from range(1000)")
    duckdb.sql("create table words as select 'a' as word")
    FILE = duckdb.connect("it's.duckdb")
    FILE.sql("create table orders as select 7 as id")

    @app.job
    def use_and_close():
        query = "select count(*), current_setting('threads') from numbers"
        answers = [HELD["in memory"].sql(query).fetchall(), FILE.sql("from orders").fetchall()]
        answers.append(duckdb.sql("from words").fetchall())
        try:
            FILE.sql("insert into orders values (8)")
        except duckdb.Error as error:
            answers.append("read-only" in str(error))
        HELD.pop("in memory").close()
        FILE.close()
        duckdb.close()
        gc.collect()
        record("closed", answers)
"""


@shops("native", "fork_per_job", "rq")
@pytest.mark.parametrize("version", ["duckdb<2", "duckdb"])
def test_duckdb_has_its_threads_can_be_closed_and_lets_no_fork_write_its_file(
    shop, site, installed, version
):
    site.env |= installed(version)
    shop.start(DUCKDB)
    shop.enqueue("use_and_close")
    assert site.await_event("closed")["value"] == [[[1000, 3]], [[7]], [["a"]], True]
    assert "workers have it read-only" in site.log()


@pytest.fixture(scope="module")
def mariadb():
    """A private server's socket. The user `shop` has the password `secret`."""
    path = f"{os.environ['PATH']}:/usr/sbin"
    assert shutil.which("mariadbd", path=path), "run: scripts/ensure-programs mariadb"
    with tempfile.TemporaryDirectory(prefix="jobpool-my-", dir="/tmp") as folder:
        options = ["--no-defaults", f"--datadir={folder}/data", f"--user={getpass.getuser()}"]
        subprocess.run(["mariadb-install-db", *options], check=True, capture_output=True)
        with open(f"{folder}/init.sql", "w") as init:
            init.write("create database shop;\ncreate table shop.orders (id int);\n")
            init.write("grant all on *.* to shop@localhost identified by 'secret';\n")
        options += ["--skip-networking", f"--socket={folder}/socket", f"--init-file={init.name}"]
        with subprocess.Popen([shutil.which("mariadbd", path=path), *options]) as server:
            try:
                until(lambda: os.path.exists(f"{folder}/socket"))
                yield f"{folder}/socket"
            finally:
                server.kill()


MYSQL = """
    import os, {module} as driver
    CONNECTION = driver.connect(unix_socket={socket!r}, user="shop", password="secret")
    CURSOR = CONNECTION.cursor()
    CURSOR.execute("use shop")
    CURSOR.execute("set time_zone = '+09:00', group_concat_max_len = 77")

    def use():
        CURSOR.execute(
            "select connection_id(), @@time_zone, @@group_concat_max_len, @@autocommit, count(*) "
            "from orders"
        )
        return list(CURSOR.fetchall()[0])

    use()
"""
DRIVERS = {
    "pymysql": "pymysql",
    "MySQLdb": "mysqlclient",
    "mysql.connector": "mysql-connector-python",
}


def test_each_worker_has_its_own_mysql_connection_with_the_imports_settings(
    trial, installed, mariadb
):
    cases = {
        module.replace(".", "_"): MYSQL.format(module=module, socket=mariadb) for module in DRIVERS
    }
    trial.start(cases, **installed(*DRIVERS.values()))
    rows = [row for results in trial.on_both_workers() for row in results.values()]
    assert [row[1:] for row in rows] == [["+09:00", 77, 0, 0]] * 6
    assert len({row[0] for row in rows}) == 6
    trial.stop()
    assert "Traceback" not in trial.site.log()


ASYNCPG = """
    import asyncio, asyncpg

    async def connect():
        url = os.environ["DATABASE"]
        return await asyncpg.create_pool(url, min_size=2, max_size=2), await asyncpg.connect(url)

    POOL, BARE = {run}(connect())

    @app.job
    async def query():
        sleep = "select pg_backend_pid() from pg_sleep(0.01)"
        record("backends", await asyncio.gather(*(POOL.fetchval(sleep) for _ in range(5))))
        try:
            await BARE.fetchval("select 1")
        except asyncpg.InterfaceError as error:
            record("refused", str(error))
"""


@shops("native", "fork_per_job", "rq")
@pytest.mark.parametrize("run", ["asyncio.run", "asyncio.new_event_loop().run_until_complete"])
def test_an_asyncpg_pool_serves_async_jobs_and_a_bare_connection_names_the_remedy(
    shop, site, installed, postgres, run
):
    site.env |= installed("asyncpg") | {"DATABASE": postgres.url}
    shop.start(ASYNCPG.format(run=run))
    shop.enqueue("query"), shop.enqueue("query")
    assert "use asyncpg.create_pool()" in site.await_event("refused", count=2)["value"]
    assert [len(set(backends)) for backends in site.values("backends")] == [2, 2]
    assert "Traceback" not in site.log()


ASYNC_POOLS = """
    import asyncio, psycopg_pool, redis.asyncio

    REDIS = redis.asyncio.Redis.from_url(os.environ["REDIS_URL"])
    url = os.environ["DATABASE"]
    POOL = psycopg_pool.AsyncConnectionPool(url, min_size=1, max_size=2, open=False)
    LOOP = asyncio.new_event_loop()
    LOOP.run_until_complete(REDIS.ping())
    LOOP.run_until_complete(POOL.open(wait=True))

    @app.job
    async def query():
        async with POOL.connection() as one, POOL.connection() as other:  # so the pool must grow
            record("answer", [await REDIS.ping(), one.info.backend_pid != other.info.backend_pid])
"""


@shops("native", "fork_per_job", "rq")
def test_pools_that_the_imports_loop_has_used_serve_async_jobs(shop, site, postgres):
    site.env["DATABASE"] = postgres.url
    shop.start(ASYNC_POOLS)
    shop.enqueue("query"), shop.enqueue("query")
    site.await_event("answer", [True, True], count=2)
    assert "Traceback" not in site.log()

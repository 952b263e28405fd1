"""A module for each library: what it makes at import, and `use()`, which returns True if it works.

Each is used once at import too. `ME()` is a text that differs from process to process, and `ENV`
has the servers' addresses.
"""

PRELUDE = """
import os
from os import environ as ENV
ME = lambda: f"p{os.getpid()}"
"""

LIBRARIES = {
    "requests": """
        import requests
        SESSION = requests.Session()
        def use():
            return SESSION.post(ENV["ECHO"], data=ME()).text == ME()
    """,
    "httpx": """
        import httpx
        CLIENT = httpx.Client()
        def use():
            return CLIENT.post(ENV["ECHO"], content=ME()).text == ME()
    """,
    "urllib3": """
        import urllib3
        POOL = urllib3.PoolManager(retries=False)
        def use():
            return POOL.request("POST", ENV["ECHO"], body=ME()).data.decode() == ME()
    """,
    "http.client": """
        import http.client
        CONNECTION = http.client.HTTPConnection(ENV["ECHO"].removeprefix("http://"))
        def use():
            CONNECTION.request("POST", "/", ME())
            return CONNECTION.getresponse().read().decode() == ME()
    """,
    "aiohttp": """
        import aiohttp, asyncio
        LOOP = asyncio.new_event_loop()
        SESSION = aiohttp.ClientSession(loop=LOOP)
        async def post():
            async with SESSION.post(ENV["ECHO"], data=ME()) as response:
                return await response.text()
        def use():
            return LOOP.run_until_complete(post()) == ME()
    """,
    "boto3": """
        import boto3, botocore.config
        config = botocore.config.Config(retries={"total_max_attempts": 1}, defaults_mode="legacy")
        keys = {"aws_access_key_id": "test", "aws_secret_access_key": "test"}
        session = boto3.Session(region_name="us-east-1", **keys)
        CLIENT = session.client("lambda", endpoint_url=ENV["ECHO"], config=config)
        def use():
            return CLIENT.invoke(FunctionName="f", Payload=ME())["Payload"].read().decode() == ME()
    """,
    "redis": """
        import redis
        CLIENT = redis.Redis.from_url(ENV["REDIS_URL"])
        def use():
            return CLIENT.echo(ME()).decode() == ME()
    """,
    "redis.asyncio": """
        import asyncio, redis.asyncio
        LOOP, CLIENT = asyncio.new_event_loop(), redis.asyncio.Redis.from_url(ENV["REDIS_URL"])
        def use():
            return LOOP.run_until_complete(CLIENT.echo(ME())).decode() == ME()
    """,
    "psycopg2": """
        import psycopg2, psycopg2.extras
        rows = psycopg2.extras.RealDictCursor
        CONNECTION = psycopg2.connect(ENV["DATABASE"], cursor_factory=rows)
        CONNECTION.autocommit = True
        CURSOR = CONNECTION.cursor()
        CURSOR.execute("set search_path = shop")
        def use():
            CURSOR.execute("select %s || current_setting('search_path') as me", [ME()])
            return CONNECTION.autocommit and CURSOR.fetchone()["me"] == ME() + "shop"
    """,
    "psycopg2.pool": """
        import psycopg2.pool
        POOL = psycopg2.pool.ThreadedConnectionPool(1, 2, ENV["DATABASE"])
        def use():
            with POOL.getconn() as connection, connection.cursor() as cursor:
                cursor.execute("select %s", [ME()])
                row = cursor.fetchone()
            POOL.putconn(connection)
            return row == (ME(),)
    """,
    "psycopg": """
        import psycopg
        CONNECTION = psycopg.connect(ENV["DATABASE"])
        def use():
            return CONNECTION.execute("select %s", [ME()]).fetchone() == (ME(),)
    """,
    "psycopg_pool": """
        import asyncio, psycopg_pool
        LOOP = asyncio.new_event_loop()
        POOL = psycopg_pool.AsyncConnectionPool(ENV["DATABASE"], min_size=1, open=False)
        LOOP.run_until_complete(POOL.open(wait=True))
        async def query():
            async with POOL.connection() as connection:
                return await (await connection.execute("select %s", [ME()])).fetchone()
        def use():
            return LOOP.run_until_complete(query()) == (ME(),)
    """,
    "asyncpg": """
        import asyncio, asyncpg
        LOOP = asyncio.new_event_loop()
        POOL = asyncpg.create_pool(ENV["DATABASE"], min_size=1, loop=LOOP)
        LOOP.run_until_complete(POOL)
        def use():
            return LOOP.run_until_complete(POOL.fetchval("select $1::text", ME())) == ME()
    """,
    "sqlalchemy.ext.asyncio": """
        import asyncio, sqlalchemy.ext.asyncio
        LOOP, url = asyncio.new_event_loop(), ENV["DATABASE"].replace(":", "+asyncpg:", 1)
        ENGINE = sqlalchemy.ext.asyncio.create_async_engine(url)
        async def query():
            async with ENGINE.connect() as connection:
                return await connection.scalar(sqlalchemy.select(sqlalchemy.literal(ME())))
        def use():
            return LOOP.run_until_complete(query()) == ME()
    """,
    "peewee": """
        import peewee
        POSTGRES = peewee.PostgresqlDatabase(ENV["DATABASE"])
        SQLITE = peewee.SqliteDatabase("peewee.db", pragmas={"journal_mode": "wal"})
        SQLITE.execute_sql("create table if not exists t (x)")
        def use():
            SQLITE.execute_sql("insert into t values (?)", [ME()])
            return POSTGRES.execute_sql("select %s", [ME()]).fetchone() == (ME(),)
    """,
    "pymongo": """
        import pymongo
        ITEMS = pymongo.MongoClient(ENV["MONGO"]).shop.items
        def use():
            return ITEMS.find_one(ITEMS.insert_one({"by": ME()}).inserted_id)["by"] == ME()
    """,
    "pymemcache": """
        import pymemcache
        CLIENT = pymemcache.Client(ENV["MEMCACHED"])
        def use():
            return CLIENT.set(ME(), "x", noreply=False) and CLIENT.get(ME()) == b"x"
    """,
    "loguru": """
        from loguru import logger
        logger.remove()
        logger.add("loguru.txt", enqueue=True)
        def use():
            logger.info(line := ME() + os.urandom(4).hex())
            logger.complete()
            return open("loguru.txt").read().count(line) == 1
    """,
    "structlog": """
        import structlog
        structlog.configure(logger_factory=structlog.WriteLoggerFactory(open("struct.txt", "a")))
        LOG = structlog.get_logger()
        def use():
            LOG.info(line := ME() + os.urandom(4).hex())
            return open("struct.txt").read().count(line) == 1
    """,
    "opentelemetry": """
        from opentelemetry.sdk.trace import TracerProvider, export
        from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
        PROVIDER, SPANS = TracerProvider(), InMemorySpanExporter()
        PROVIDER.add_span_processor(export.BatchSpanProcessor(SPANS))
        def use():
            PROVIDER.get_tracer("shop").start_span(ME()).end()
            return PROVIDER.force_flush() and SPANS.get_finished_spans()[-1].name == ME()
    """,
    "apscheduler": """
        import queue
        from apscheduler.schedulers.background import BackgroundScheduler
        SCHEDULER = BackgroundScheduler(timezone="UTC", job_defaults={"misfire_grace_time": None})
        SCHEDULER.start()
        def use():
            answers = queue.Queue()
            SCHEDULER.add_job(answers.put, args=[ME()])
            return answers.get(timeout=20) == ME()
    """,
    "cachetools": """
        import cachetools.func
        same = cachetools.func.ttl_cache()(str)
        def use():
            return same(ME()) == same(ME()) == ME()
    """,
    "diskcache": """
        import diskcache
        CACHE = diskcache.Cache("diskcache")
        def use():
            return CACHE.set(ME(), 1) and CACHE.incr(ME()) == 2
    """,
    "filelock": """
        import filelock, time
        LOCK = filelock.FileLock("file.lock")
        def use():
            with LOCK:
                os.mkdir("inside")  # fails if another holds the lock too
                time.sleep(0.2)
                os.rmdir("inside")
            return True
    """,
    "anyio": """
        import anyio.from_thread, anyio.to_thread
        STARTED = anyio.from_thread.start_blocking_portal()
        PORTAL = STARTED.__enter__()
        def use():
            return PORTAL.call(anyio.to_thread.run_sync, ME) == ME()
    """,
    "uvloop": """
        import asyncio, uvloop
        LOOP = uvloop.new_event_loop()
        def use():
            return all(LOOP.run_until_complete(asyncio.to_thread(ME)) == ME() for _ in range(500))
    """,
    "joblib": """
        import joblib
        def use():
            parents = joblib.Parallel(2)(joblib.delayed(os.getppid)() for _ in range(2))
            return parents == [os.getpid()] * 2
    """,
    "pillow": """
        import io
        from PIL import Image
        Image.new("RGB", (64, 64), "red").save(png := io.BytesIO(), "png")
        LOGO = Image.open(png)
        def use():
            return LOGO.resize((8, 8)).getpixel((4, 4)) == (255, 0, 0)
    """,
    "lxml": """
        from lxml import etree
        PARSER, TEXT = etree.XMLParser(), etree.XPath("string(/a)")
        def use():
            return TEXT(etree.fromstring(f"<a>{ME()}</a>", PARSER)) == ME()
    """,
    "pandas": """
        import pandas
        FRAME = pandas.DataFrame({"key": [1, 2] * 500, "value": range(1000)})
        def use():
            return FRAME.groupby("key").value.sum().tolist() == [249500, 250000]
    """,
    "tenacity": """
        import tenacity
        @tenacity.retry(wait=tenacity.wait_random(0, 0.01))
        def last(failures):
            return 1 / failures.pop()
        def use():
            return last([1, 0, 0]) == 1
    """,
    "uuid": """
        import uuid
        def use():
            for each in (uuid.uuid1(), uuid.uuid4()):
                open(f"uuid-{each}", "x").close()  # fails on a repeat
            return True
    """,
    "faker": """
        import faker
        FAKE = faker.Faker()
        def use():
            open(f"faker-{FAKE.uuid4()}", "x").close()
            return True
    """,
}

# Each has a pool to itself, as it changes how the whole pool runs.
APART = {
    "gevent": """
        import gevent.monkey
        gevent.monkey.patch_all()
        import subprocess, urllib.request
        def fetch():
            return urllib.request.urlopen(ENV["ECHO"], ME().encode()).read().decode()
        def use():
            answers = [each.get() for each in [gevent.spawn(fetch) for _ in range(3)]]
            return answers == [ME()] * 3 and subprocess.call(["sh", "-c", "exit 3"]) == 3
    """,
    "pyzmq": """
        import zmq
        CONTEXT = zmq.Context()
        def use():
            with CONTEXT.socket(zmq.PULL) as pull, CONTEXT.socket(zmq.PUSH) as push:
                push.connect(f"tcp://127.0.0.1:{pull.bind_to_random_port('tcp://127.0.0.1')}")
                push.send_string(ME())
                return bool(pull.poll(20_000)) and pull.recv_string() == ME()
    """,
}

REQUIREMENTS = """
    aiohttp anyio apscheduler<4 asyncpg boto3 cachetools diskcache faker filelock gevent httpx
    joblib loguru lxml opentelemetry-sdk pandas peewee pillow psycopg2-binary psycopg[binary,pool]
    pymemcache pymongo pyzmq requests rq sqlalchemy[asyncio] structlog tenacity urllib3 uvloop
    fastapi flask flask-sqlalchemy
""".split()  # noqa: SIM905

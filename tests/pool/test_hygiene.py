"""Workers share the app's memory, and none of its connections."""

import signal
import socket

import psutil
import pytest
from servers.rigs import Certificate

from support import free_port, until


def test_a_connection_opened_at_import_looks_closed_to_workers(site):
    site.app("""
        import socket
        shared = socket.create_connection(("127.0.0.1", int(os.environ["PORT"])))
        listener = socket.create_server(("127.0.0.1", 0))

        @app.job
        def use():
            try:
                shared.send(b"from a worker")
            except OSError as error:
                record("used", [type(error).__name__, shared.recv(1).decode()])
            record("number reused", os.open(os.devnull, os.O_RDONLY) == shared.fileno())
            record("listens", listener.getsockname()[0])
    """)
    with socket.create_server(("127.0.0.1", 0)) as database:
        pool = site.start(env={"PORT": str(database.getsockname()[1])})
        site.push("use")
        site.await_event("listens", "127.0.0.1")
        pool.signal(signal.SIGQUIT)
        with database.accept()[0] as connection:
            assert connection.recv(100) == b""
    assert site.values("used") == [["BrokenPipeError", ""]]
    assert site.values("number reused") == [False]


def test_a_logging_handler_keeps_its_socket(site):
    site.app("""
        import logging.handlers, socket
        address = ("127.0.0.1", int(os.environ["PORT"]))
        handler = logging.handlers.SysLogHandler(address, socktype=socket.SOCK_STREAM)
        logging.root.addHandler(handler)
        app.after_fork(lambda worker: logging.error("from a worker"))
    """)
    with socket.create_server(("127.0.0.1", 0)) as syslog:
        site.start(env={"PORT": str(syslog.getsockname()[1])})
        with syslog.accept()[0] as connection:
            assert b"from a worker" in connection.recv(100)


def test_a_tls_connection_stays_the_managers_even_in_a_logging_handler(site, new_server):
    certificate, port = Certificate(site.path), free_port()
    new_server(*certificate.serving_on(port)).start()
    site.app(f"""
        import logging, socket, ssl
        context = ssl.create_default_context(cafile="tls.crt")
        context.load_cert_chain("tls.crt", "tls.key")
        plain = socket.create_connection(("127.0.0.1", {port}))
        handler = logging.Handler()
        handler.sock = context.wrap_socket(plain, server_hostname="127.0.0.1")
        socket.setdefaulttimeout(60)

        def ping(who):
            try:
                handler.sock.sendall(b"PING\\r\\n")
                record(who, handler.sock.recv(100).decode().strip())
            except OSError:
                record(who, "closed")

        app.after_fork(lambda worker: ping("worker"))
        app.on_info(lambda status: ping("manager"))
    """)
    site.start().signal(29)
    assert site.await_event("manager")["value"] == "+PONG"
    assert site.values("worker") == ["closed"]


# A temporary table belongs to one connection, so it shows whether a worker got the manager's.
SQLALCHEMY = """
    import sqlalchemy
    engine = sqlalchemy.create_engine(f"sqlite:///{SITE}/db.sqlite", pool_pre_ping=True)
    with engine.connect() as first:
        first.exec_driver_sql("pragma journal_mode=wal")
        first.exec_driver_sql("create table t (x)")

    def query(sql):
        with engine.begin() as connection:
            result = connection.exec_driver_sql(sql)
            return result.scalar() if result.returns_rows else None
"""
DJANGO = """
    import django.conf
    database = {"ENGINE": "django.db.backends.sqlite3", "NAME": SITE / "db", "CONN_MAX_AGE": None}
    django.conf.settings.configure(DATABASES={"default": database})
    from django.db import connection

    def query(sql):
        with connection.cursor() as cursor:
            return (cursor.execute(sql).fetchone() or [None])[0]
"""


@pytest.mark.matrix
@pytest.mark.parametrize("orm", [SQLALCHEMY, DJANGO], ids=["sqlalchemy", "django"])
def test_an_orm_opens_its_own_connection_in_each_worker(site, orm):
    site.app(f"""{orm}
    query("create temporary table of_the_manager (x)")
    count = "select count(*) from sqlite_temp_master"
    record("manager", query(count))

    @app.job
    def look():
        inherited = query(count)
        query("create temporary table of_the_worker (x)")
        record("worker", [inherited, query(count)])
    """)
    site.start()
    site.push("look")
    assert site.await_event("worker")["value"] == [0, 1]
    assert site.values("manager") == [1]


def test_a_sqlite_connection_that_holds_a_lock_is_refused_to_workers(site):
    site.app("""
        import sqlite3
        names = ("idle", "wal", "writing", ":memory:")
        databases = {name: sqlite3.connect(name) for name in names}
        databases["wal"].execute("pragma journal_mode=wal")
        for database in databases.values():
            database.row_factory = lambda cursor, row: {"row": row}
            database.execute("create table t (x)")
            database.execute("select * from t")
        for name in ("writing", ":memory:"):
            databases[name].execute("insert into t values (1)")

        @app.job
        def read():
            for name, database in databases.items():
                try:
                    database.execute("select * from t")
                except sqlite3.DatabaseError:
                    record("refused", name)
    """)
    site.push("read")
    assert "open one in after_fork" in site.run("--burst").stdout
    assert site.values("refused") == ["wal", "writing"]


def test_each_worker_draws_different_numbers(site):
    site.app("""
        import random, numpy
        random.seed(1), numpy.random.seed(1)
        app.after_fork(lambda worker: record("drew", [random.random(), numpy.random.random()]))
    """)
    site.config("default: 3")
    site.start()
    assert len({number for pair in site.values("drew") for number in pair}) == 6


def test_threads_from_the_import_are_named_and_do_not_hold_up_the_exit(site):
    site.app("""
        import threading
        threading.Thread(target=time.sleep, args=[3600], name="metrics-pusher").start()
    """)
    pool = site.start()
    assert "metrics-pusher" in site.log()
    pool.signal(signal.SIGQUIT)
    assert pool.wait() == 0


def test_a_full_collection_does_not_copy_the_app_into_a_worker(site):
    site.app("""
        import gc
        catalogue = [{"id": [number]} for number in range(300_000)]
        app.after_fork(lambda worker: record("collected", [gc.isenabled(), gc.collect()][0]))
    """)
    pool = site.start()
    memory = psutil.Process(min(pool.workers())).memory_full_info()
    assert site.values("collected") == [True]
    assert memory.uss < memory.rss / 5


def test_a_job_can_end_its_own_forks_with_term(site):
    site.app("""
        import multiprocessing

        @app.job
        def parallel():
            child = multiprocessing.get_context("fork").Process(target=hold, args=["never"])
            child.start()
            while not (SITE / "events.jsonl").exists():
                time.sleep(0.01)
            child.terminate()
            child.join()
            record("child", child.exitcode)
    """)
    pool = site.start()
    site.push("parallel")
    worker = site.await_event("child", -signal.SIGTERM)["pid"]
    until(lambda: pool.workers("Waiting") == {worker})

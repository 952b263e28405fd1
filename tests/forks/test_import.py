"""What an app makes and uses at import works in its jobs, under every engine."""

import importlib.util
import signal
import sys

import pytest

from support import alive, holds_for, until
from support.shop import shops

STANDARD_LIBRARY = {
    "event_loop": """
        import asyncio
        LOOP = asyncio.new_event_loop()
        def use():
            return all(LOOP.run_until_complete(asyncio.to_thread(int, n)) == n for n in range(20))
        use()
    """,
    "event_loop_in_a_thread": """
        import asyncio, threading
        LOOP = asyncio.new_event_loop()
        threading.Thread(target=LOOP.run_forever, daemon=True).start()
        def use():
            return asyncio.run_coroutine_threadsafe(asyncio.to_thread(bool, 1), LOOP).result()
        use()
    """,
    "thread_pool": """
        import time
        from concurrent.futures import ThreadPoolExecutor
        submit = ThreadPoolExecutor(1).submit
        WARM = submit(time.sleep, 0.1)
        def use():
            return WARM.result() is None and submit(bool, 1).result()
    """,
    "process_pool": """
        import os, multiprocessing
        from concurrent.futures import ProcessPoolExecutor
        POOL = ProcessPoolExecutor(1, multiprocessing.get_context("fork"))
        def use():
            return POOL.submit(os.getppid).result() == os.getpid()
        use()
    """,
    "multiprocessing_manager": """
        import multiprocessing
        SHARED = multiprocessing.get_context("fork").Manager().dict(works=True)
        def use():
            return SHARED["works"]
        use()
    """,
    "multiprocessing_pool": """
        import multiprocessing.pool
        POOL = multiprocessing.pool.ThreadPool(1)
        def use():
            return POOL.map(abs, [-1, -2]) == [1, 2]
        use()
    """,
}


@pytest.mark.matrix
def test_loops_and_executors_work_without_a_warning(trial):
    trial.start(STANDARD_LIBRARY)
    for _ in range(2):
        assert trial.on_both_workers() == [dict.fromkeys(STANDARD_LIBRARY, True)] * 2
    assert "import" not in trial.site.log()


@pytest.mark.full
def test_a_queue_listener_writes_each_line_once(trial):
    code = """
        import logging.handlers, multiprocessing, queue, time
        class Slow(logging.FileHandler):
            def emit(self, record):
                time.sleep(0.01)
                super().emit(record)
        records, log = {}(), logging.Logger("shop")
        log.addHandler(logging.handlers.QueueHandler(records))
        logging.handlers.QueueListener(records, Slow(__name__ + ".txt")).start()
        log.error("import")
        def use():
            for _ in range(10):
                log.error("job")
    """
    kinds = {"plain": "queue.Queue", "simple": "queue.SimpleQueue", "mp": "multiprocessing.Queue"}
    trial.start({name: code.format(kind) for name, kind in kinds.items()})
    trial.on_both_workers()
    trial.stop()
    for name in kinds:
        lines = (trial.site.path / f"case_{name}.txt").read_text().split()
        assert lines == ["import", *["job"] * 20], name
    assert "threads" not in trial.site.log()


@pytest.mark.parametrize(
    "trial", ["native", pytest.param("rq", marks=pytest.mark.full)], indirect=True
)
def test_each_worker_reads_a_file_from_its_own_position_and_loses_nothing_that_it_writes(trial):
    code = """
        with open("data", "w") as data:
            data.write("abc")
        DATA, REPORT = open("data", "rb", buffering=0), open("report", "w")
        DATA.read(1)
        REPORT.write("header ")
        def use():
            REPORT.write("row ")
            return DATA.read(1).decode()
    """
    trial.start({"files": code})
    assert trial.on_both_workers() == [{"files": "b"}] * 2
    trial.stop()
    assert (trial.site.path / "report").read_text() == "header row row "


@pytest.mark.matrix
def test_only_generators_without_a_seed_differ(trial):
    unseeded = ["random.Random()", "default_rng()", "RandomState()", "default_rng().spawn(1)[0]"]
    unseeded += ["used(default_rng(), 2_000_000)", "used(RandomState(), 5000)"]
    seeded = ["random.Random(7)", "default_rng(7)", "RandomState(7)", "default_rng(2**127 + 7)"]
    seeded += ["copy.deepcopy(random.Random(7))", "restored(RandomState(7).get_state())"]
    seeded += [f"Generator({bits}(7).jumped())" for bits in ("PCG64", "MT19937", "Philox")]
    code = f"""
        import copy, random
        from numpy.random import MT19937, PCG64, Generator, Philox, RandomState, default_rng
        def used(generator, draws):
            generator.random(draws)
            return generator
        def restored(state):
            (generator := RandomState()).set_state(state)
            return generator
        GENERATORS = [{", ".join(unseeded + seeded)}]
        def use():
            return [each.random() for each in GENERATORS]
    """
    trial.start({"random": code})
    one, other = (results["random"] for results in trial.on_both_workers())
    same = [a == b for a, b in zip(one, other, strict=True)]
    assert same == [False] * len(unseeded) + [True] * len(seeded)


@pytest.mark.full
@pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="PyTorch is too large to install")
@pytest.mark.parametrize("trial", ["native", "rq"], indirect=True)
def test_pytorch_draws_other_numbers_in_each_worker(trial):
    trial.start({"torch": "import torch\nuse = lambda: torch.rand(1).item()\nuse()"})
    assert len({float(results["torch"]) for results in trial.on_both_workers()}) == 2


@pytest.mark.matrix
@pytest.mark.parametrize("trial", ["native", "rq"], indirect=True)
def test_a_process_pool_with_a_fork_server_works_and_leaves_no_folder(trial, tmp_path_factory):
    """That is the default from Python 3.14."""
    code = """
        import multiprocessing
        from concurrent.futures import ProcessPoolExecutor
        POOL = ProcessPoolExecutor(1, multiprocessing.get_context("forkserver"))
        def use():
            return POOL.submit(abs, -1).result()
        use()
    """
    temporary = tmp_path_factory.mktemp("t")
    trial.start({"pool": code}, TMPDIR=str(temporary))
    assert trial.on_both_workers() == [{"pool": 1}] * 2
    trial.stop()
    assert [*temporary.glob("pymp-*")] == []


def test_generators_that_a_script_has_made_already_are_named(site):
    site.app("import random; RNG = random.Random()")
    assert "same numbers from jobs.RNG" in site.python("jobpool.run(jobs.app, burst=True)")
    assert "same numbers" not in site.run("--burst").stdout


DATABASES = {
    "scoped_session": """
        import os
        from sqlalchemy import Column, Integer, Text, create_engine, text
        from sqlalchemy.orm import declarative_base, scoped_session, sessionmaker
        class Database(declarative_base()):
            __tablename__ = "pg_database"
            oid, datname = Column(Integer, primary_key=True), Column(Text)
        Session = scoped_session(sessionmaker(create_engine(os.environ["ENGINE"])))
        LOADED = Session.query(Database).order_by("oid").first()
        import jobs
        jobs.app.after_fork(lambda worker: Session.scalar(text("select 1")))
        def use():
            backend = Session.scalar(text("select pg_backend_pid()"))
            Session.remove()
            return LOADED.datname == "template1" and backend
    """,
    "connection": """
        import os, sqlalchemy
        CONNECTION = sqlalchemy.create_engine(os.environ["ENGINE"]).connect()
        def use():
            return CONNECTION.scalar(sqlalchemy.text("select pg_backend_pid()"))
        use()
        import jobs
        jobs.app.after_fork(lambda worker: use())
    """,
    "psycopg_pool": """
        import os, psycopg_pool
        POOL = psycopg_pool.ConnectionPool(os.environ["DATABASE"], min_size=1, open=True)
        def use():
            with POOL.connection() as connection:
                return connection.execute("select pg_backend_pid()").fetchone()[0]
        use()
    """,
    "psycopg": """
        import os, psycopg
        CONNECTION = psycopg.connect(os.environ["DATABASE"], prepare_threshold=0)
        CONNECTION.execute("set search_path = shop")
        CONNECTION.commit()
        def use():
            query = "select pg_backend_pid() where current_setting('search_path') = 'shop'"
            return CONNECTION.execute(query).fetchone()[0]
        use()
    """,
}


@pytest.mark.matrix
def test_each_worker_has_its_own_connections(trial, postgres):
    trial.start(DATABASES, DATABASE=postgres.url, ENGINE=postgres.sqlalchemy_url)
    backends = [backend for results in trial.on_both_workers() for backend in results.values()]
    assert [type(backend) for backend in backends] == [int] * 8, backends
    assert len(set(backends)) == 8
    assert "import" not in trial.site.log()


def test_the_manager_keeps_no_transaction_open(site, postgres):
    for name, code in DATABASES.items():
        site.write(f"case_{name}.py", code.replace("jobs.app.after_fork", ""))
    site.app("import " + ", ".join(f"case_{name}" for name in DATABASES))
    site.start(env={"DATABASE": postgres.url, "ENGINE": postgres.sqlalchemy_url})
    until(lambda: not postgres.query("select 1 from pg_stat_activity where state ~ 'in trans'"))


def test_a_database_in_memory_keeps_its_tables(site):
    site.app("""
        import sqlalchemy
        engine = sqlalchemy.create_engine("sqlite://")
        with engine.begin() as connection:
            connection.exec_driver_sql("create table t as select 7 as x")

        @app.job
        def read():
            with engine.connect() as connection:
                record("read", connection.exec_driver_sql("select x from t").scalar())
    """)
    site.push("read")
    site.run("--burst")
    assert site.values("read") == [7]


def test_a_task_that_outlasts_the_import_fails_its_waiter_with_the_cause(site):
    site.app("""
        from concurrent.futures import ThreadPoolExecutor
        from jobpool.integrations import executors
        executors.TIMEOUT = 0
        endless = ThreadPoolExecutor().submit(time.sleep, 3600)
        app.job(name="jobs.wait")(lambda: endless.result())
    """)
    site.push("wait")
    site.run("--burst")
    assert "call result() at import" in site.failures()[0]["error"]


SCRIPT = ("-c", "import jobpool; jobpool.run('jobs', pidfile='pool.pid')")


@pytest.mark.matrix
@pytest.mark.parametrize("from_script", [False, True])
def test_exit_handlers_run_once_and_after_the_last_job(site, from_script):
    site.app("""
        import atexit, tempfile
        scratch = tempfile.TemporaryDirectory(dir=SITE, prefix="scratch")
        atexit.register(record, "atexit")
    """)
    pool = site.spawn(*SCRIPT, program=sys.executable) if from_script else site.start()
    site.hold("a")
    pool.signal(signal.SIGINT)
    site.await_log("the manager has ended")
    until(lambda: from_script or not alive(pool.pid))
    holds_for(0.3, lambda: list(site.path.glob("scratch*")))
    site.open("a")
    until(lambda: not site.processes())
    assert [event["kind"] for event in site.events()] == ["start", "end", "atexit"]
    assert not list(site.path.glob("scratch*"))


@shops(slow=["rq"])
def test_a_temporary_directory_outlasts_rqs_last_job_too(shop, site):
    pool = shop.start("import tempfile; FOLDER = tempfile.TemporaryDirectory('-kept', dir=SITE)")
    shop.enqueue("hold", "a")
    site.await_event("start")
    pool.signal(signal.SIGINT)
    assert pool.wait() == 0
    holds_for(0.5, lambda: [*site.path.glob("*-kept")])
    site.open("a")
    until(lambda: not [*site.path.glob("*-kept")])


def test_setproctitle_is_not_imported_on_macos(site):
    code = """
        import sys
        sys.platform = "darwin"
        from jobpool.pool import titles
        titles.setproctitle("x")
        print("setproctitle" in sys.modules)
    """
    assert site.python(code) == "False"

"""Libraries with threads outside Python, used at import and then in jobs, with no setting."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from support import until

pytestmark = [pytest.mark.full, pytest.mark.timeout(600)]

CHOSEN = "each worker imports the app for itself"
POLARS = """
import polars

def use():
    table = polars.read_csv(b"a,b\\n1,2\\n1,40")
    return table.lazy().group_by("a").sum().collect()["b"][0]
"""
OPENMP = """
import numpy
from sklearn.cluster import KMeans

def use():
    return len(KMeans(42, n_init=1, max_iter=2).fit(numpy.random.rand(3000, 2)).cluster_centers_)
"""
DUCKDB = """
import duckdb

database = duckdb.connect()
database.sql("create table numbers as select range as n from range(1000000)")

def use():
    return len(database.sql("select n % 42, sum(n) from numbers group by 1").fetchall())
"""
GRPC = """
import grpc

channel = grpc.insecure_channel(f"127.0.0.1:{os.environ['ECHO_PORT']}")

def use():
    return int(channel.unary_unary("/test/echo")(b"42", timeout=20))
"""
ECHO_SERVER = """
import sys, grpc
from concurrent.futures import ThreadPoolExecutor
methods = {"echo": grpc.unary_unary_rpc_method_handler(lambda request, _: request)}
server = grpc.server(ThreadPoolExecutor(2), [grpc.method_handlers_generic_handler("test", methods)])
print(server.add_insecure_port("127.0.0.1:0"), flush=True)
server.start()
server.wait_for_termination()
"""
JOB = """
@app.job
def compute():
    record("answer", use())
"""
RQ_PRODUCER = """
import os, redis, rq
rq.Queue(connection=redis.Redis.from_url(os.environ["REDIS_URL"])).enqueue("jobs.compute")
"""
TRAINING = """
import joblib
from sklearn import datasets, ensemble
model = ensemble.HistGradientBoostingClassifier().fit(*datasets.load_iris(return_X_y=True))
joblib.dump(model, "model.joblib")
"""
# The package, its use, and whether the app stays preloaded.
LIBRARIES = {
    "polars": (POLARS, False),
    "scikit-learn": (OPENMP, True),
    "duckdb": (DUCKDB, True),
    "grpcio": (GRPC, False),
}


@pytest.fixture(autouse=True)
def few_threads(site):
    site.env |= {"OMP_NUM_THREADS": "2", "OMP_WAIT_POLICY": "passive"}


@pytest.mark.parametrize("package", LIBRARIES)
@pytest.mark.parametrize("settings", ["", "fork_per_job: true", "engine: rq"])
def test_jobs_run_on_two_workers_through_a_swap(site, installed, package, settings):
    code, stays_preloaded = LIBRARIES[package]
    site.env |= installed(package)
    if package == "grpcio":
        echo = site.spawn("-c", ECHO_SERVER, program=sys.executable, stdout=subprocess.PIPE)
        site.env["ECHO_PORT"] = str(int(echo.process.stdout.readline()))
    site.app(f"{code}\nuse()\n{JOB}")
    site.config(f"default: 2\nsettings: {{{settings}}}")

    def run_two_jobs():
        count = len(site.events("answer")) + 2
        for _ in range(2):
            if "rq" in settings:
                site.run("-c", RQ_PRODUCER, program=sys.executable)
            else:
                site.push("compute")
        site.await_event("answer", 42, count)

    site.start()
    run_two_jobs()
    site.run("swap")
    run_two_jobs()
    assert (CHOSEN not in site.log()) == stays_preloaded
    assert not site.failures()


@pytest.mark.parametrize(("use", "settings"), [("", ""), ("use()", "preload: true")])
def test_polars_stays_preloaded_if_only_imported_or_if_that_is_stated(
    site, installed, use, settings
):
    site.env |= installed("polars")
    site.app(f"{POLARS}\n{use}\nrecord('import')\n{JOB}")
    site.config(f"default: 1\nsettings: {{{settings}}}")
    pool = site.start()
    assert [event["pid"] for event in site.events("import")] == [pool.pid]
    if not use:
        site.push("compute")
        until(lambda: site.values("answer") == [42])


@pytest.mark.parametrize("package", ["polars", "scikit-learn"])
def test_a_library_that_after_fork_has_used_works_with_fork_per_job(site, installed, package):
    site.env |= installed(package)
    site.write("library.py", LIBRARIES[package][0])
    site.app(f"use = lambda *_: __import__('library').use()\napp.after_fork(use)\n{JOB}")
    site.config("default: 1\nsettings: {fork_per_job: true}")
    site.start()
    site.push("compute")
    site.push("compute")
    site.await_event("answer", 42, count=2)
    assert len({event["pid"] for event in site.events("answer")}) == 2


def test_the_recipe_for_models(site, installed):
    page = (Path(__file__).parents[2] / "docs/recipes.md").read_text()
    section = page.partition("## Machine-learning models")[2]
    code, config = re.findall(r"```\w+\n(.*?)```", section, re.DOTALL)[:2]
    site.env |= installed("scikit-learn")
    site.write("jobs.py", code)
    site.config(config)
    site.run("-c", TRAINING, program=sys.executable)
    site.start()
    predict = "print(jobs.classify.enqueue([[5.1, 3.5, 1.4, 0.2], [7, 3, 6, 2]]).result(30))"
    assert site.python(predict) == "[0, 2]"
    assert CHOSEN not in site.log()


def test_an_app_object_that_cannot_be_forked_is_refused_with_remedies_that_work(site, installed):
    site.env |= installed("polars")
    site.app(f"{POLARS}\nuse()\n{JOB}")
    script = "import jobs, jobpool; jobpool.run({}, burst=True)"
    refusal = site.run("-c", script.format("jobs.app"), program=sys.executable, status=2).stderr
    assert re.search(r'polars.*run\("jobs"\).*`preload: true`', refusal)

    site.push("compute")
    site.run("-c", script.format("'jobs'"), program=sys.executable)
    site.push("note")
    site.run(
        "-c", script.format("jobs.app"), program=sys.executable, env={"JOBPOOL_PRELOAD": "true"}
    )
    assert [event["kind"] for event in site.events()] == ["answer", "note"]

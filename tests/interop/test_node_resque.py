"""A client that we did not write, on the same keys."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

from support import until

pytestmark = pytest.mark.skipif(not shutil.which("npm"), reason="npm installs node-resque")

FRAME = """
    const { Queue, Worker } = require("node-resque");
    const connection = { host: "127.0.0.1", port: %d };
    const queue = new Queue({ connection });
    queue.connect().then(async () => { %s }).then((answer) => {
        process.stdout.write(JSON.stringify(answer ?? null), () => process.exit(0));
    });
"""
# Runs the jobs in `queue` until `wanted` have ended, and answers with their arguments.
WORK = """
    const seen = [];
    const jobs = {
        Record: { perform: async (...args) => { seen.push(args); } },
        "jobs.note": { perform: async () => { throw new Error("from Node"); } },
    };
    const worker = new Worker({ connection, queues: ["node"], timeout: 20 }, jobs);
    await worker.connect();
    let left = %d;
    await new Promise((resolve) => {
        for (const event of ["success", "failure"]) worker.on(event, () => --left || resolve());
        worker.start();
    });
    await worker.end();
    return seen;
"""


@pytest.fixture(scope="session")
def node_modules(tmp_path_factory):
    folder = tmp_path_factory.mktemp("node")
    shutil.copy(Path(__file__).with_name("package.json"), folder)
    install = "npm install --ignore-scripts --no-audit --no-fund --prefer-offline"
    subprocess.run(install.split(), cwd=folder, check=True)
    return folder / "node_modules"


@pytest.fixture
def node(site, node_modules):
    """Runs the body of an async function that has a connected `queue`, and returns its answer."""

    def run(body):
        code, env = FRAME % (site.server.port, body), {"NODE_PATH": str(node_modules)}
        return json.loads(site.run("-e", code, program="node", env=env).stdout)

    return run


def test_we_run_what_it_enqueues_now_and_for_later(site, node):
    site.start()
    value = {"text": "naïve ☃", "list": [], "none": None, "float": 1.5}
    due = node(f"""
        const due = (Math.floor(Date.now() / 1000) + 2);
        await queue.enqueueAt(due * 1000, "default", "jobs.note", ["later"]);
        await queue.enqueue("default", "jobs.note", [{json.dumps(value)}]);
        await queue.enqueue("default", "jobs.note", [{{ _kwargs: {{ value: "keyword" }} }}]);
        return due;
    """)
    assert site.await_event("note", "later")["at"] >= due
    site.await_event("note", count=3)
    assert [noted for noted in site.values("note") if noted != "later"] == [value, "keyword"]
    assert not site.redis.keys("resque:delayed*") + site.redis.keys("resque:timestamps:*")


def test_it_runs_what_we_enqueue_now_and_for_later(site, node):
    site.start()  # serves another queue, but releases the delayed job
    site.python("""
        jobs.app.enqueue("Record", "naïve ☃", [], {"a": None}, queue="node")
        jobs.app.enqueue("Record", 1, urgent=True, queue="node")
        jobs.app.named("Record").options(queue="node", delay=0.1).enqueue("later")
    """)
    assert node(WORK % 3) == [
        ["naïve ☃", [], {"a": None}],
        [1, {"_kwargs": {"urgent": True}}],
        ["later"],
    ]


def test_it_reads_our_workers_and_stats_and_retries_our_failures(site, node):
    site.config('"default,low": 2')
    pool = site.start()
    site.python('jobs.fail.enqueue("on purpose"); jobs.note.enqueue()')
    until(lambda: site.redis.get("resque:stat:processed") == b"2")
    busy = site.hold("watched")

    workers, working, stats, failed = node("""
        const { workers, allWorkingOn, stats } = queue;
        const answers = [workers, allWorkingOn, stats].map((method) => method.call(queue));
        return Promise.all([...answers, queue.failed(0, -1)]);
    """)
    names = {int(name.split(":")[1]): name for name in workers}
    assert workers == {names[pid]: "default,low" for pid in pool.workers()}
    job = working.pop(names.pop(busy))
    assert (job["queue"], job["payload"]["args"]) == ("default", ["watched"])
    assert working == dict.fromkeys(names.values(), "started")
    assert (stats["processed"], stats["failed"]) == ("2", "1")
    assert [(f["exception"], f["error"], f["queue"]) for f in failed] == [
        ("ValueError", "on purpose", "default")
    ]

    node("await queue.retryAndRemoveFailed((await queue.failed(0, 0))[0]);")
    until(lambda: site.redis.get("resque:stat:failed") == b"2")
    assert len(site.failures()) == 1


def test_we_list_and_retry_its_failures(site, node):
    site.push("note", "second time", queue="node")
    node(WORK % 1)
    assert "from Node" in site.run("failed", "list").stdout
    site.run("failed", "retry", "--all")
    site.config("node: 1")
    site.run("--burst")
    assert site.values("note") == ["second time"]
    assert not site.failures()

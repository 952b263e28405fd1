"""Each option and setting works for RQ, or is refused with its cause."""

import json
import os
import re
import shutil
import signal
from pathlib import Path

import pytest

from jobpool.config import ConfigError, load
from jobpool.config.rq import RQ_OPTIONS
from support import free_port, until
from support.server import program

ROOT = Path(__file__).parents[2]

CLASSES = """
    import redis

    class MyJob(rq.job.Job):
        def perform(self):
            record("my job")
            return super().perform()

    class MyQueue(rq.Queue):
        @classmethod
        def dequeue_any(cls, *args, **kwargs):
            record("my queue")
            return super().dequeue_any(*args, **kwargs)

    class InProcess(rq.Worker):
        def execute_job(self, job, queue):
            rq.SimpleWorker.execute_job(self, job, queue)

    def make(names):
        connection = redis.Redis.from_url(os.environ["ELSEWHERE"])
        return InProcess([f"bench:{name}" for name in names], connection=connection)

    class Pooled(rq.Worker):
        def execute_job(self, job, queue):
            self.executor.submit(self.perform_job, job, queue)

    class OwnPop(rq.Queue):
        @classmethod
        def lpop(cls, *args, **kwargs): ...

    class OwnDequeue(rq.Queue):
        @classmethod
        def dequeue_any(cls, queues, timeout, connection, **options):
            job = queues[0].pop_job_id()
            return job and (queues[0].fetch_job(job), queues[0])
"""


def test_classes_serializer_and_lifetimes(rq, site):
    rq.tasks(CLASSES)
    rq.config(
        rq="job_class: tasks.MyJob, queue_class: 'tasks:MyQueue', serializer: json, result_ttl: 2h,"
        "worker_ttl: 1h, log_job_description: yes, log_format: 'RQ says %(message)s'"
    )
    rq.start()
    as_json = "queue(serializer=rq.serializers.JSONSerializer)"
    job = rq.ask(f"{as_json}.enqueue_in(timedelta(0), tasks.note, 'secret').id")
    rq.await_status(job, "finished")
    assert {event["kind"] for event in site.events()} == {"my queue", "my job", "note"}
    assert 7000 < site.redis.ttl(f"rq:job:{job}") <= 7200
    (worker,) = site.redis.smembers("rq:workers")
    until(lambda: site.redis.ttl(worker) > 3000)
    assert re.search(r"RQ says .*tasks.note\('secret'\)", site.log())


def test_rqs_lines_join_the_pools_log_without_arguments(rq):
    job = rq.enqueue("hold, 'secret'")
    rq.site.open("secret")
    done = rq.run("--burst", "--log-format", "json")
    lines = [json.loads(line) for line in (done.stdout + done.stderr).splitlines()]
    assert any(job in str(line) for line in lines)
    assert "secret" not in str(lines)


def test_timeout_nice_and_max_jobs(current_rq, site):
    rq = current_rq
    rq.config(settings="timeout: 1h, nice: 3, max_jobs: 2")
    for own in ("", "job_timeout=7", ""):
        rq.enqueue(f"note, {own}")
    rq.start()
    site.await_event("note", count=3)
    first, second, third = notes = site.events("note")
    assert [note["timeout"] for note in notes] == [3600, 7, 3600]
    assert first["parent"] == second["parent"] != third["parent"]
    assert first["nice"] == min(os.nice(0) + 3, 19)


def test_fork_per_job_off_runs_jobs_in_the_worker(current_rq, site):
    current_rq.config(settings="fork_per_job: no")
    workers = current_rq.start().workers()
    current_rq.enqueue("note")
    assert site.await_event("note")["pid"] in workers


def test_max_memory_replaces_a_worker_that_runs_its_own_jobs(current_rq, site):
    rq = current_rq
    rq.tasks("kept = []\ndef grow(): kept.append(b'x' * (100 << 20)); record('grown')")
    rq.config(settings="max_memory: 80MB", rq="worker_class: rq.SimpleWorker")
    rq.enqueue("note")
    rq.ask("queue().enqueue('tasks.grow').id")
    rq.enqueue("note")
    rq.run("--burst")
    before, grown, after = (event["pid"] for event in site.events())
    assert before == grown != after


def test_a_factory_with_its_own_server_names_and_execute_job(rq, site, new_server):
    elsewhere = new_server().start()
    rq.tasks(CLASSES)
    rq.config(rq="factory: 'tasks:make'")
    (worker,) = rq.start(env={"ELSEWHERE": elsewhere.url}).workers()
    queue = f"rq.Queue('bench:default', connection=redis.Redis.from_url({elsewhere.url!r}))"
    rq.ask(f"{queue}.enqueue_in(timedelta(0), tasks.hold, 'a').id")
    assert site.await_event("start")["pid"] == worker
    os.kill(worker, signal.SIGKILL)
    site.await_event("start", count=2)
    assert all(key.startswith(b"resque:jobpool:") for key in site.redis.scan_iter())  # its report


@pytest.mark.parametrize("way", ["url", "config", "RQ_REDIS_URL", "RQ_CONFIG"])
def test_ways_to_name_the_server(current_rq, site, new_server, way):
    rq, url = current_rq, site.server.url
    site.write("rq_settings.py", f"REDIS_URL = {url!r}")
    rq.config(rq={"url": f"url: '{url}'", "config": "config: rq_settings"}.get(way, ""))
    variables = {"RQ_REDIS_URL": url, "RQ_CONFIG": "rq_settings"}
    env = {"REDIS_URL": new_server().start().url} | {way: variables.get(way, "")}
    rq.enqueue("note, 1")
    rq.run("--burst", env=env)
    assert site.values("note") == [1]


def test_an_embedded_server(current_rq, site):
    current_rq.config(settings="redis: embedded")
    current_rq.start()
    producer = """if True:
        import datetime, rq, tasks
        from jobpool.engines.rq import connection
        rq.Queue(connection=connection()).enqueue_in(datetime.timedelta(0), tasks.note, 1)
    """
    site.run("-c", producer, program=current_rq.programs / "python")
    site.await_event("note", 1)
    assert not site.redis.keys()


def test_a_server_behind_sentinel(rq, site):
    port = free_port()
    watching = f"sentinel monitor main 127.0.0.1 {site.server.port} 1"
    site.spawn(
        site.write("sentinel.conf", f"port {port}\nbind 127.0.0.1\n{watching}\n"),
        "--sentinel",
        program=program(),
    )
    rq.config(settings=f"redis: 'redis+sentinel://127.0.0.1:{port}/main/0'")
    rq.start()
    rq.await_status(rq.ask("queue().enqueue_in(timedelta(0), tasks.note).id"), "finished")


@pytest.mark.parametrize(
    ("settings", "options", "cause"),
    [
        ("concurrency: 2", "", "one job at a time"),
        ("fork_per_job: yes", "worker_class: rq.SimpleWorker", "contradicts the worker class"),
        ("order: fair", "dequeue_strategy: random", "contradicts `dequeue_strategy"),
        ("", "worker_class: tasks.Nobody", "worker_class names tasks.Nobody"),
        ("", "worker_class: rq.worker.SpawnWorker", "use rq.Worker"),
        ("", "worker_class: tasks.Pooled", "Pooled hands jobs to threads or greenlets"),
        ("", "queue_class: tasks.OwnPop", "OwnPop has its own lpop"),
        ("", "factory: tasks.make, serializer: json", "serializer has no use here"),
    ],
)
def test_what_cannot_work_stops_the_start(current_rq, settings, options, cause):
    current_rq.tasks(CLASSES)
    current_rq.config(settings=settings, rq=options)
    assert cause in current_rq.run(status=2).stderr


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ("rq.version.VERSION = '1.12.0'", "RQ 1.12.0 and these classes: that version is too old"),
        ("del rq.worker.BaseWorker._install_signal_handlers", "no method _install_signal_handlers"),
    ],
)
def test_an_rq_that_cannot_be_hooked_stops_the_start(current_rq, change, cause):
    current_rq.tasks(change)
    assert cause in current_rq.run(status=2).stderr


def test_jobs_taken_behind_the_pools_back_stop_the_start_and_stay(current_rq, site):
    rq = current_rq
    rq.tasks(CLASSES)
    rq.config(rq="queue_class: tasks.OwnDequeue")
    job = rq.enqueue("note")
    assert "not taken through Queue.dequeue_any" in rq.run("--daemon", status=1).stderr
    assert (rq.waiting(), site.events()) == ([job], [])


def test_a_wrong_password_fails_at_once(current_rq, site, new_server):
    guarded = new_server(password="right").start()
    current_rq.config(rq=f"url: 'redis://:hunter2@127.0.0.1:{guarded.port}'")
    message = current_rq.run("--daemon", status=1).stderr
    assert "password" in message
    assert "hunter2" not in message


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("worker_clas: a.B", "line 2: unknown setting 'worker_clas'; did you mean worker_class?"),
        ("max_jobs: 5", "max_jobs is a setting of the pool"),
        ("result_ttl: soon", "result_ttl: 'soon' is not valid"),
        ("job_class: [a.B]", "expected a single value"),
        ("serializer: my file.py", "write a name such as"),
        ("url: embedded", "directly under `settings:`"),
    ],
)
def test_a_bad_option_names_its_line_and_the_fix(tmp_path, options, cause):
    (tmp_path / "pool.yml").write_text(f"a: 1\nsettings: {{rq: {{{options}}}}}")
    with pytest.raises(ConfigError, match=re.escape(cause)):
        load(str(tmp_path / "pool.yml"))


def test_a_group_takes_back_an_inherited_option(tmp_path):
    file = "a: 1\nsettings: {rq: {serializer: json}, groups: {a: {rq: {serializer: ~}}}}"
    (tmp_path / "pool.yml").write_text(file)
    assert load(str(tmp_path / "pool.yml")).group("a").rq == {}


def test_the_manual_has_the_table_of_options():
    def row(name, option):
        theirs = ", ".join(f"`{text}`" for text in (option.flag, option.variable) if text)
        return f"| `{name}` | {theirs} | {option.meaning} |\n"

    table = "".join(row(name, option) for name, option in RQ_OPTIONS.items())
    assert table in (ROOT / "docs/engines.md").read_text()


@pytest.mark.full
@pytest.mark.timeout(300)
def test_moving_from_supervisor_as_the_manual_says(current_rq, site):
    rq, manual = current_rq, (ROOT / "docs/migration.md").read_text()
    shutil.copytree(ROOT / "examples/rq", site.path, dirs_exist_ok=True)
    for name in ("supervisord.conf", "pool.yml"):
        assert (site.path / name).read_text() in manual
    site.write("all.conf", "[supervisord]\nnodaemon=true\n[include]\nfiles=supervisord.conf")
    env = {"PATH": f"{rq.programs}:{os.environ['PATH']}"}
    old = site.spawn("-c", "all.conf", program=rq.programs / "supervisord", env=env)
    until(lambda: site.redis.scard("rq:workers") == 4)

    rq.run("check", "--load")
    rq.start()
    report = site.run("newsletter.py", program=rq.programs / "python").stdout.strip()
    rq.await_status(report, "finished")
    old.signal(signal.SIGTERM)
    old.process.wait(90)  # a stock worker may take a minute to unsubscribe
    report = site.run("newsletter.py", program=rq.programs / "python").stdout.strip()
    rq.await_status(report, "finished")
    assert site.redis.llen("newsletter:sent") == 400

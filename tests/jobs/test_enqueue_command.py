"""`jobpool enqueue`, and how it and `jobpool failed` find the pool's Redis."""

import json

import pytest

SEND = """
    print("noise at import")

    @app.job(queue="mail", keep_result=60)
    def send(to, *, urgent=False):
        if not to:
            raise ValueError("no\\x1b[2Jbody")
        return [to, urgent]
"""


def test_a_job_goes_to_its_own_queue_with_its_options(site):
    site.app(SEND)
    said = site.run("enqueue", "jobs.send", "-1", "--kwarg", "urgent=true", "--id", "a").stdout
    assert said == "enqueued jobs.send on mail as a\n"
    [job] = site.waiting("mail")
    assert (job["args"], job["jobpool"]["keep"]) == ([-1, {"_kwargs": {"urgent": True}}], 60)
    assert "not enqueued" in site.run("enqueue", "jobs.send", "2", "--id", "a").stdout

    site.run("enqueue", "jobs.note", "--delay", "2h")
    site.run("enqueue", "jobs.note", "--at", "2999-01-01T00:00Z")
    assert site.redis.zcard("resque:jobpool:delayed") == 2
    site.run("enqueue", "RubyJob", '{"a": []}', "--queue", "legacy")
    assert site.waiting("legacy")[0]["args"] == [{"a": []}]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["note"], "did you mean jobs.note?"),
        (["jobs.note", "ada"], "'ada' is not JSON"),
        (["jobs.note", "NaN"], "which JSON lacks"),
        (["jobs.note", "1", "2"], "too many positional arguments"),
        (["jobs.note", "--qeue", "low"], "no such option: --qeue"),
        (["jobs.note", "--at", "2999-01-01"], "time zone"),
        (["jobs.note", "--wait"], "keep_result"),
    ],
)
def test_a_mistake_enqueues_nothing(site, arguments, message):
    assert message in site.run("enqueue", *arguments, status=2).stderr
    assert not site.redis.keys()


def test_wait_prints_the_result_or_the_failure(site):
    site.app(SEND)
    site.config("mail: 1")
    site.start()
    assert json.loads(site.run("enqueue", "jobs.send", '"a"', "--wait").stdout) == ["a", False]
    assert "no\\x1b[2Jbody" in site.run("enqueue", "jobs.send", '""', "--wait", status=1).stderr


@pytest.mark.matrix
@pytest.mark.parametrize("place", ["flag", "variable", "file", "code"])
def test_without_a_pool_the_commands_look_where_it_would(site, new_server, place):
    other, flags = new_server().start(), []
    if place == "code":
        site.write("jobs.py", f"import jobpool\napp = jobpool.App({other.url!r}, 'shop')")
    elif place == "file":
        site.config(f"default: 1\nsettings: {{redis: '{other.url}', namespace: shop}}")
    elif place == "variable":
        site.env |= {"JOBPOOL_REDIS": other.url, "JOBPOOL_NAMESPACE": "shop"}
    else:
        site.config("default: 1\nsettings: {namespace: shop}")
        flags = ["--redis", other.url]
    site.run("enqueue", "jobs.note", *flags)
    assert other.client.llen("shop:queue:default") == 1
    other.client.rpush("shop:failed", "{}")
    assert "1 of 1" in site.run("failed", "list", *flags).stdout
    assert not site.redis.keys()


@pytest.mark.full
def test_a_running_pool_tells_its_redis_and_its_jobs(site, new_server):
    other = new_server().start()
    site.app(SEND, name="tasks.py")
    (site.path / "jobs.py").unlink()
    site.config("mail: 1")
    site.start("--redis", other.url, "--app", "tasks")
    (site.path / "elsewhere").mkdir()
    assert (
        site.run("enqueue", "tasks.send", "1", "--wait", cwd="elsewhere").stdout == "[1, false]\n"
    )
    assert not site.redis.keys()

    site.run("enqueue", "Other", "--redis", site.server.url)  # a flag still wins
    assert len(site.waiting()) == 1


@pytest.mark.full
def test_an_embedded_redis_is_started_for_the_command_alone(site):
    site.config("default: 1\nsettings: {redis: embedded}")
    assert site.run("failed", "list").stdout == "no failed jobs\n"
    assert not (site.path / ".jobpool").exists()
    site.run("enqueue", "jobs.fail", '"kept"')
    assert not site.processes()
    site.run("--burst")
    assert "ValueError: kept" in site.run("failed", "list").stdout
    assert not site.processes()


@pytest.mark.full
def test_a_release_that_cannot_be_imported_does_not_hide_the_failures(site):
    site.start()
    site.app("raise KeyError('SECRET_KEY')")
    assert site.run("failed", "list").stdout == "no failed jobs\n"
    site.run("enqueue", "jobs.note", '"still"')
    site.await_event("note", "still")

    site.run("stop")
    assert "KeyError: 'SECRET_KEY'" in site.run("failed", "list", status=1).stderr
    assert site.run("failed", "list", "--redis", site.server.url).stdout == "no failed jobs\n"


def test_a_pool_of_a_custom_engine_is_not_said_to_have_no_failures(site):
    site.config("default: 1\nsettings: {engine: 'jobs:loop'}")
    assert "its own tools" in site.run("failed", "list", status=2).stderr

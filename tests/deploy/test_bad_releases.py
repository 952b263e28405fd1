"""A bad release changes nothing, and the command that asked says why."""

import pytest

from support import Pool, free_port, until

IMPATIENT = "default: 2\nsettings: {boot_timeout: 1.5}"
FAILING_HOOK = "@app.after_fork\ndef connect(worker): raise OSError('no database')"
HANGING_HOOK = "@app.after_fork\ndef connect(worker): hold('never')"
DEAF = "import signal; signal.signal(signal.SIGALRM, signal.SIG_IGN); hold('never')"


def refused(site, command, cause, *, status=1, breaking):
    old = Pool(site.pid())
    processes = {process.pid for process in site.processes()}
    busy = site.hold("job")
    breaking()

    assert cause in site.run(*command, status=status).stderr
    assert site.pid() == old.pid
    until(lambda: {process.pid for process in site.processes()} == processes)
    site.open("job")
    assert site.await_event("end", "job")["pid"] == busy
    site.push("note", "after")
    assert site.await_event("note", "after")["pid"] in old.workers()
    assert len(site.events("start", "job")) == 1


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("import nothing_of_the_kind", "No module named 'nothing_of_the_kind'"),
        (FAILING_HOOK, "no database"),
        ("import ctypes; ctypes.string_at(0)", "Segmentation fault"),
    ],
    ids=["import", "after_fork", "crash"],
)
def test_a_release_that_fails(site, deploy, code, cause):
    refused(site, deploy(), cause, breaking=lambda: site.app(code))


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("hold('never')", "did not load within boot_timeout"),
        (HANGING_HOOK, "not ready within boot_timeout"),
        pytest.param(DEAF, "in hold", marks=pytest.mark.full),
    ],
    ids=["import", "after_fork", "deaf to the alarm"],
)
def test_a_release_that_hangs(site, code, cause):
    site.start()
    refused(site, ["swap"], cause, breaking=lambda: (site.app(code), site.config(IMPATIENT)))


def test_a_release_that_cannot_reach_redis(site, deploy, short_path):
    config = f"default: 1\nsettings: {{redis: 'unix://{short_path}/nobody.sock'}}"
    refused(site, deploy(), "cannot reach", breaking=lambda: site.config(config))


def test_a_release_with_a_broken_config(site, deploy):
    refused(
        site, deploy(), "pool.yml, line 1", status=2, breaking=lambda: site.config("default: many")
    )


def test_a_release_that_registers_no_job(site):
    site.start()
    refused(site, ["swap"], "no job", status=2, breaking=lambda: site.write("jobs.py", ""))


def test_a_release_whose_port_is_taken(site):
    site.start()
    config = f"default: 1\nsettings: {{http: '127.0.0.1:{site.server.port}'}}"
    refused(site, ["swap"], "`http` cannot be served", breaking=lambda: site.config(config))


def test_the_next_swap_after_a_refused_one_gets_the_port(site, swap):
    site.config(f"default: 1\nsettings: {{http: '127.0.0.1:{free_port()}'}}")
    site.start()
    refused(site, ["swap"], "no database", breaking=lambda: site.app(FAILING_HOOK))
    site.app()
    assert swap().pid == site.pid()


@pytest.mark.parametrize(
    ("lost", "cause"),
    [
        (".venv/lib/python*/site-packages/borrowed.pth", "No module named 'jobpool'"),
        (".venv/bin/jobpool", "cannot be started"),
    ],
    ids=["packages", "command"],
)
def test_a_release_with_half_a_virtual_environment(site, releases, lost, cause):
    releases.link("1")
    site.start(program=releases.jobpool, cwd="current")
    refused(site, ["swap"], cause, breaking=lambda: next(releases.link("2").glob(lost)).unlink())


def test_a_release_that_hangs_before_it_gets_to_jobpool(site, releases):
    releases.link("1", config=IMPATIENT)
    site.start(program=releases.jobpool, cwd="current")

    def breaking():
        command = releases.link("2") / ".venv/bin/jobpool"
        command.write_text("#!/bin/sh\necho waiting for secrets >&2\nexec sleep 100")

    refused(site, ["swap"], "boot_timeout:\nwaiting for secrets", breaking=breaking)

"""A bad release changes nothing, and the command that asked says why."""

from contextlib import contextmanager

import pytest

from support import Pool, free_port, until

IMPATIENT = "default: 2\nsettings: {boot_timeout: 1.5}"
FAILING_HOOK = "@app.after_fork\ndef connect(worker): raise OSError('no database')"
HANGING_HOOK = "@app.after_fork\ndef connect(worker): hold('never')"
DEAF = "import signal; signal.signal(signal.SIGALRM, signal.SIG_IGN); hold('never')"


@contextmanager
def unharmed(site, command=("swap",)):
    """Yields a check that a deploy is refused. One job runs through all of them, and ends well."""
    old = Pool(site.pid())
    processes = {process.pid for process in site.processes()}
    busy = site.hold("job")

    def refused(cause, status=1):
        assert cause in site.run(*command, status=status).stderr
        assert site.pid() == old.pid
        until(lambda: {process.pid for process in site.processes()} == processes)

    yield refused
    site.open("job")
    assert site.await_event("end", "job")["pid"] == busy
    site.push("note", "after")
    assert site.await_event("note", "after")["pid"] in old.workers()
    assert len(site.events("start", "job")) == 1


@pytest.mark.matrix
@pytest.mark.parametrize("deploy", ["swap", "hot-swap"], indirect=True)
def test_releases_that_fail(site, deploy, short_path):
    with unharmed(site, deploy()) as refused:
        site.app("import nothing_of_the_kind")
        refused("No module named 'nothing_of_the_kind'")
        site.app(FAILING_HOOK)
        refused("no database")
        site.app("import ctypes; ctypes.string_at(0)")
        refused("Segmentation fault")
        site.app()
        site.config(f"default: 1\nsettings: {{redis: 'unix://{short_path}/nobody.sock'}}")
        refused("cannot reach")
        site.config("default: many")
        refused("pool.yml, line 1", status=2)


@pytest.mark.full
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
    with unharmed(site) as refused:
        site.app(code)
        site.config(IMPATIENT)
        refused(cause)


@pytest.mark.full
def test_a_good_release_after_refused_ones_gets_the_port(site, swap):
    config, port = "default: 1\nsettings: {http: '127.0.0.1:%d'}", free_port()
    site.config(config % port)
    site.start()
    with unharmed(site) as refused:
        site.config(config % site.server.port)
        refused("`http` cannot be served")
        site.config(config % port)
        site.write("jobs.py", "")
        refused("no job", status=2)
        site.app(FAILING_HOOK)
        refused("no database")
    site.app()
    assert swap().pid == site.pid()


@pytest.mark.full
def test_releases_that_do_not_get_as_far_as_jobpool(site, releases):
    releases.link("1", config=IMPATIENT)
    site.start(program=releases.jobpool, cwd="current")
    with unharmed(site) as refused:
        environment = releases.link("2") / ".venv"
        next(environment.glob("lib/python*/site-packages/borrowed.pth")).unlink()
        refused("No module named 'jobpool'")
        command = environment / "bin/jobpool"
        command.write_text("#!/bin/sh\necho waiting for secrets >&2\nexec sleep 100")
        refused("boot_timeout:\nwaiting for secrets")
        command.unlink()
        refused("cannot be started")

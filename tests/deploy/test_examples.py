"""The shipped files, with only their folder, user and port changed to this test's."""

import configparser
import grp
import os
import pwd
import re
import signal
import sys
import urllib.error
import urllib.request
from pathlib import Path

import pytest
import yaml

from jobpool.config import GroupSettings
from support import Pool, alive, free_port, holds_for, until

ROOT = Path(__file__).parents[2]
USER, GROUP = pwd.getpwuid(os.geteuid()).pw_name, grp.getgrgid(os.getegid()).gr_name
PRODUCTION = "production: {default: 2}"
SUPERVISORCTL = ("-m", "supervisor.supervisorctl", "-c", "supervisord.conf")
SHIPPED = [
    "releases/activate",
    "systemd/jobpool.service",
    "supervisor/jobpool.conf",
    "logrotate/jobpool",
    "kubernetes/deployment.yaml",
    "kubernetes/keda.yaml",
]


def shipped(name):
    return (ROOT / "examples" / name).read_text()


def install(site, name):
    text = shipped(name).replace("su shop shop", f"su {USER} {GROUP}")
    text = text.replace("user=shop", f"user={USER}").replace("/srv/shop", str(site.path))
    path = site.write(f"etc/{name}", text)
    path.chmod(0o644)
    return path


@pytest.mark.parametrize("name", SHIPPED)
def test_the_manual_shows_the_file_as_it_is(name):
    assert f"\n{shipped(name)}```" in (ROOT / "docs/deployment.md").read_text()


def test_every_stop_timeout_leaves_time_to_put_jobs_back():
    setting = r"(?:TimeoutStopSec=|stopwaitsecs=|terminationGracePeriodSeconds: )(\d+)"
    timeouts = re.findall(setting, "".join(map(shipped, SHIPPED)))
    assert list(map(int, timeouts)) == [GroupSettings().shutdown_timeout + 15] * 3


def test_systemd_finds_no_fault_in_the_unit(site, releases, program):
    releases.link("1")
    unit = install(site, "systemd/jobpool.service")
    done = site.run("verify", "--recursive-errors=no", unit, program=program("systemd-analyze"))
    assert "jobpool" not in done.stderr


def test_the_units_commands_start_and_deploy(site, releases):
    unit = configparser.ConfigParser()
    unit.read(install(site, "systemd/jobpool.service"))
    service = unit["Service"]
    start, reload = (
        service[key].replace(f"/run/{service['RuntimeDirectory']}", f"{site.path}/run").split()
        for key in ("ExecStart", "ExecReload")
    )
    env = dict([service["Environment"].split("=")], PWD="")
    releases.link("1", config=PRODUCTION)
    site.spawn(*start[1:], program=start[0], cwd=service["WorkingDirectory"], env=env)
    assert releases.running() == "1"
    releases.link("2", config=PRODUCTION)
    site.run(*reload[1:], program=reload[0], cwd=service["WorkingDirectory"], env=env)
    assert releases.running() == "2"


@pytest.fixture
def supervisorctl(site, releases, short_path):
    releases.link("1", config=PRODUCTION)
    main = f"""
        [supervisord]
        nodaemon=true
        childlogdir={site.path}
        [unix_http_server]
        file={short_path}/socket
        [rpcinterface:supervisor]
        supervisor.rpcinterface_factory=supervisor.rpcinterface:make_main_rpcinterface
        [supervisorctl]
        serverurl=unix://{short_path}/socket
        [include]
        files={install(site, "supervisor/jobpool.conf")}
    """
    config = site.write("supervisord.conf", main)
    site.spawn("-m", "supervisor.supervisord", "-c", config, program=sys.executable)
    return lambda verb: site.run(*SUPERVISORCTL, verb, "jobpool", program=sys.executable).stdout


@pytest.mark.full
def test_under_supervisor_a_pool_deploys_refuses_restarts_and_stops(site, releases, supervisorctl):
    swap = (".venv/bin/jobpool", "swap", "--run-dir", site.path / "shared/run")
    assert releases.running() == "1"
    site.await_log("entered RUNNING")
    pid = int(supervisorctl("pid"))

    releases.add("2", config=PRODUCTION)
    releases.activate("2", *swap)
    releases.add("3", "import nothing_of_the_kind", config=PRODUCTION)
    assert "nothing_of_the_kind" in releases.activate("3", *swap, status=1).stderr
    assert (releases.running(), int(supervisorctl("pid"))) == ("2", pid)

    site.hold("outlives the kill")
    Pool(pid).signal(signal.SIGKILL)
    until(lambda: site.log().count("entered RUNNING") == 2)
    assert releases.running() == "2"

    pid = int(supervisorctl("pid"))
    site.spawn(*SUPERVISORCTL, "stop", "jobpool", program=sys.executable)
    until(
        lambda: f"[{pid}] info: stopping" in (site.path / "shared/log/supervised.log").read_text()
    )
    site.open("outlives the kill")
    site.await_log("stopped: jobpool (exit status 0)")
    assert site.values("start") == site.values("end") == ["outlives the kill"]


def test_logrotate_moves_every_generation_to_new_files(site, program, swap):
    site.config("default: 2")
    site.app("""
        @app.job
        def chatter():
            while True:
                print("still here")
                time.sleep(0.01)
    """)
    log, pidfile = site.path / "shared/log/jobpool.stdout.log", site.path / "shared/jobpool.pid"
    site.run("--daemon", "--pidfile", pidfile, "--stdout", log)
    site.push("chatter")
    until(lambda: "still here" in log.read_text())
    swap()
    rotate = ("--force", "--state", "logrotate.state", install(site, "logrotate/jobpool"))
    site.run(*rotate, program=program("logrotate"))
    until(lambda: log.exists() and all(t in log.read_text() for t in ("still here", "reloaded")))
    assert "is ready" in log.with_suffix(".log.1").read_text()


def test_logrotate_signals_nobody_by_a_stale_pidfile(site, program):
    bystander = site.spawn("100", program="sleep")
    site.write("shared/jobpool.pid", str(bystander.pid))
    log = site.write("shared/log/jobpool.stdout.log", "a line")
    rotate = ("--force", "--state", "logrotate.state", install(site, "logrotate/jobpool"))
    site.run(*rotate, program=program("logrotate"))
    assert not log.exists()
    holds_for(0.1, lambda: alive(bystander.pid))


def test_the_pods_command_passes_its_probes_as_pid_1_and_ends_cleanly(site, container):
    pod = yaml.safe_load(shipped("kubernetes/deployment.yaml"))["spec"]["template"]["spec"]
    [spec], address = pod["containers"], f"127.0.0.1:{free_port()}"
    env = {each["name"]: each["value"] for each in spec["env"] if "value" in each}
    assert env["JOBPOOL_HTTP"].endswith(f":{spec['ports'][0]['containerPort']}")
    env |= {"JOBPOOL_HTTP": address, "PATH": str(Path(sys.executable).parent)}
    site.config(PRODUCTION)
    pool = container(*(part.replace("/tmp", str(site.path)) for part in spec["command"]), env=env)
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def passes(probe):
        try:
            direct.open(f"http://{address}{spec[f'{probe}Probe']['httpGet']['path']}").close()
        except urllib.error.HTTPError:
            return False
        return True

    until(lambda: all(map(passes, ("startup", "readiness", "liveness"))))
    site.server.stop()
    until(lambda: not passes("readiness"))
    assert passes("liveness")
    site.server.start()

    site.hold("last")
    pool.signal(signal.SIGTERM)
    site.await_log("stopping")
    site.open("last")
    assert pool.wait() == 0
    assert site.values("end") == ["last"]


def test_keda_watches_the_list_that_jobs_wait_in(site):
    [trigger] = yaml.safe_load(shipped("kubernetes/keda.yaml"))["spec"]["triggers"]
    site.python("jobs.note.enqueue()")
    assert site.redis.llen(trigger["metadata"]["listName"]) == 1

import contextlib
import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import psutil

from support.waiting import alive, until

JOBPOOL = str(Path(sys.executable).with_name("jobpool"))
SAMPLE_APP = Path(__file__).with_name("sample_app.py").read_text()
FOREIGN = ("JOBPOOL_", "RQ_", "DJANGO_", "RACK_ENV", "RAILS_ENV", "RESQUE_ENV", "NOTIFY_SOCKET")


def title(process):
    try:
        return " ".join(process.cmdline()).strip()
    except psutil.Error:
        return ""


class Pool:
    """A manager. `process` is its Popen, unless it is a daemon or a successor."""

    def __init__(self, pid, process=None):
        self.pid, self.process = pid, process

    def signal(self, number):
        os.kill(self.pid, number)

    def children(self, prefix):
        """Their titles by process id."""
        titles = {child.pid: title(child) for child in psutil.Process(self.pid).children()}
        return {pid: text for pid, text in titles.items() if text.startswith(prefix)}

    def workers(self, doing=""):
        return {pid for pid, text in self.children("jobpool[").items() if f"]: {doing}" in text}

    def await_workers(self, count, doing="", *, other_than=frozenset()):
        """Wait until there are just so many, all doing this, and none of them in `other_than`."""

        def settled():
            found = self.workers(doing)
            exact = len(found) == count and found == self.workers() and not found & other_than
            return exact and [found]

        return until(settled)[0]

    def housekeeper(self):
        return next(iter(until(lambda: self.children("jobpool-housekeeper"))))

    def wait(self):
        """Returns the exit status, if it is known."""
        if self.process:
            return self.process.wait(30)
        until(lambda: not alive(self.pid))
        return None


class Site:
    """A project's folder with jobs.py and pool.yml, and a home of its own for run directories."""

    def __init__(self, path, server):
        path.mkdir(parents=True, exist_ok=True)
        self.path, self.server, self.redis = path, server, server.client
        self.env = {k: v for k, v in os.environ.items() if not k.startswith(FOREIGN)}
        self.env |= {"REDIS_URL": server.url, "TEST_SITE": str(path), "PWD": str(path)}
        self.env |= {"XDG_STATE_HOME": str(path / "state")}
        self.pidfile = path / "pool.pid"
        self._started = []
        self.app()
        self.config("default: 1")

    def write(self, name, text):
        (self.path / name).parent.mkdir(parents=True, exist_ok=True)
        (self.path / name).write_text(textwrap.dedent(text).lstrip("\n"))
        return self.path / name

    def config(self, text):
        self.write("pool.yml", text)

    def app(self, more="", name="jobs.py"):
        """The sample app, followed by `more`."""
        self.write(name, f"{SAMPLE_APP}\n\n{textwrap.dedent(more)}")
        # Python would take a file of the same size, written in the same second, for unchanged.
        for cached in (self.path / name).parent.glob("__pycache__/*.pyc"):
            cached.unlink()

    def run(self, *arguments, program=JOBPOOL, status=0, cwd=None, env=None, input=""):
        """Run a command to its end, and check its exit status unless that is None."""
        where = self._where(cwd, env)
        command = [program, *map(str, arguments)]
        done = subprocess.run(
            command, input=input, capture_output=True, text=True, timeout=60, **where
        )
        assert status in (None, done.returncode), done.stdout + done.stderr
        return done

    def python(self, code, **options):
        """Run code as a producer would, with `jobs` imported. Returns what it prints."""
        code = f"import jobs, jobpool\n{textwrap.dedent(code)}"
        return self.run("-c", code, program=sys.executable, **options).stdout.strip()

    def spawn(self, *arguments, program=JOBPOOL, cwd=None, env=None, **popen):
        """Start a command in the background, with its output going to the log."""
        with (self.path / "pool.log").open("a") as log:
            streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            options = streams | self._where(cwd, env) | popen
            process = subprocess.Popen([program, *map(str, arguments)], **options)
        self._started.append(process)
        return Pool(process.pid, process)

    def start(self, *arguments, **options):
        """Start a pool in the foreground, and wait until it is ready."""
        pool = self.spawn("--pidfile", self.pidfile, *arguments, **options)
        until(lambda: self.pid() == pool.pid or pool.process.poll() is not None)
        assert pool.process.poll() is None, self.log()
        return pool

    def pid(self, pidfile=None):
        with contextlib.suppress(FileNotFoundError, ValueError):
            return int((self.path / (pidfile or self.pidfile)).read_text())
        return None

    def log(self):
        files = [*self.path.glob("pool.log"), *self.path.glob("log/*.log")]
        return "".join(file.read_text(errors="replace") for file in files)

    def await_log(self, text):
        until(lambda: text in self.log())

    def push(self, job, *args, queue="default"):
        """Enqueue `jobs.<job>` with a bare RPUSH, as any language could."""
        payload = json.dumps({"class": f"jobs.{job}", "args": args})
        self.redis.sadd("resque:queues", queue)
        self.redis.rpush(f"resque:queue:{queue}", payload)

    def hold(self, gate, queue="default"):
        """Have a worker run a job until `open(gate)`. Returns the process that runs it."""
        self.push("hold", gate, queue=queue)
        return self.await_event("start", gate)["pid"]

    def open(self, *gates):
        for gate in gates:
            (self.path / f"gate-{gate}").touch()

    def events(self, kind=None, value=...):
        path = self.path / "events.jsonl"
        events = map(json.loads, path.read_text().split("\n")[:-1] if path.exists() else [])
        return [e for e in events if kind in (None, e["kind"]) and value in (..., e["value"])]

    def values(self, kind):
        return [event["value"] for event in self.events(kind)]

    def await_event(self, kind, value=..., count=1):
        """Returns the event that makes the count."""
        until(lambda: len(self.events(kind, value)) >= count)
        return self.events(kind, value)[count - 1]

    def waiting(self, queue="default"):
        return [json.loads(job) for job in self.redis.lrange(f"resque:queue:{queue}", 0, -1)]

    def failures(self):
        return [json.loads(record) for record in self.redis.lrange("resque:failed", 0, -1)]

    def processes(self):
        """What this test has started: all that works in its folder."""
        found = []
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                if Path(process.cwd()).is_relative_to(self.path) and process.pid != os.getpid():
                    found.append(process)
        return found

    def close(self):
        def kill_what_is_left():
            for process in (left := self.processes()):
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()
            return not left

        until(kill_what_is_left)
        for process in self._started:
            process.kill()
            process.wait()

    def _where(self, cwd, env):
        cwd = self.path / (cwd or "")
        return {"cwd": cwd, "env": self.env | {"PWD": str(cwd)} | (env or {})}

import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

from support.waiting import until


def programs():
    """The folder of the server's programs, which Debian and Homebrew keep off PATH."""
    found = [
        *filter(None, [shutil.which("initdb")]),
        *Path("/usr/lib/postgresql").glob("*/bin/initdb"),
        *Path("/opt/homebrew/opt").glob("postgresql*/bin/initdb"),
        *Path("/usr/local/opt").glob("postgresql*/bin/initdb"),
    ]
    assert found, "PostgreSQL is missing; run: scripts/ensure-programs postgres"
    return Path(found[0]).resolve().parent


class PostgresServer:
    """A private server that listens only on a socket in the folder `host`.

    The user and the database are both `postgres`, with no password.
    """

    def __init__(self):
        # Not under tmp_path: a socket's path must be short, and `nobody` must be able to reach it.
        self.host = tempfile.mkdtemp(prefix="jobpool-pg-", dir="/tmp")
        self.url = f"postgresql://postgres@/postgres?host={self.host}"
        self.sqlalchemy_url = self.url.replace("postgresql:", "postgresql+psycopg:")
        self.django = {"ENGINE": "django.db.backends.postgresql", "HOST": self.host}
        self.django |= {"NAME": "postgres", "USER": "postgres"}
        self.process = None
        self._options = {"cwd": self.host}
        if os.geteuid() == 0:  # which PostgreSQL refuses to run as
            shutil.chown(self.host, "nobody")
            self._options["user"] = "nobody"

    def start(self):
        initdb = [programs() / "initdb", "-D", "data", "-U", "postgres", "-A", "trust"]
        initdb += ["--no-sync", "--no-locale", "--encoding", "UTF8"]
        subprocess.run(initdb, check=True, stdout=subprocess.DEVNULL, **self._options)
        command = [programs() / "postgres", "-D", "data", "-F", "-k", self.host, "-h", ""]
        with Path(self.host, "log").open("w") as log:
            self.process = subprocess.Popen([*command, "-p", "5432"], stderr=log, **self._options)
        until(self._answers)
        return self

    def stop(self):
        if self.process:
            self.process.send_signal(signal.SIGQUIT)  # ends its children too, without waiting
            self.process.wait()
        shutil.rmtree(self.host)

    def query(self, sql, database="postgres"):
        """Returns a line of text for each row, with | between its columns."""
        url = self.url.replace("/postgres?", f"/{database}?")
        command = [programs() / "psql", "-XAtq", url, "-c", sql]
        return subprocess.check_output(command, text=True).splitlines()

    def log(self):
        return Path(self.host, "log").read_text()

    def _answers(self):
        assert self.process.poll() is None, self.log()
        return "ready to accept connections" in self.log()

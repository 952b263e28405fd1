"""Servers that take more than a flag to set up."""

import subprocess

from support import RedisServer, free_port, until
from support.server import program


class Certificate:
    """Self-signed, and so its own authority."""

    def __init__(self, directory, names="IP:127.0.0.1"):
        self.file, self.key = directory / "tls.crt", directory / "tls.key"
        request = "openssl req -x509 -nodes -days 2 -newkey rsa:2048 -subj /CN=test -addext"
        files = ["-out", self.file, "-keyout", self.key]
        command = [*request.split(), f"subjectAltName={names}", *files]
        subprocess.run(command, check=True, capture_output=True)
        self.query = f"ssl_ca_certs={self.file}&ssl_certfile={self.file}&ssl_keyfile={self.key}"

    def serving_on(self, port):
        """A server's options. It asks its clients for a certificate too."""
        files = {"cert-file": self.file, "key-file": self.key, "ca-cert-file": self.file}
        options = {"port": port, "replication": "yes", **files}
        return [word for name, value in options.items() for word in (f"--tls-{name}", str(value))]


class Sentinel(RedisServer):
    def __init__(self, directory, master_port, master_password, *options, password):
        super().__init__(directory, *options, password=password)
        (directory / "sentinel.conf").write_text(
            f"sentinel monitor main 127.0.0.1 {master_port} 1\n"
            f"sentinel auth-pass main {master_password}\n"
            "sentinel down-after-milliseconds main 1000\n"
            "sentinel failover-timeout main 3000\n"
        )

    def start(self):
        basics = ["--port", str(self.port), "--bind", "127.0.0.1", "--logfile", "redis.log"]
        command = [program(), "sentinel.conf", "--sentinel", *basics, *self.options]
        self.process = subprocess.Popen(command, cwd=self.directory)
        until(self._answers)
        return self


class Replicated:
    """A master, its replica and a Sentinel. The URL names a Sentinel that is down first."""

    def __init__(self, directory, new_server, certificate=None):
        ports = [free_port() for _ in range(3)]
        tls = [certificate.serving_on(port) if certificate else [] for port in ports]
        shared = ("--masterauth", "data-secret", "--repl-diskless-sync-delay", "0")
        self.master = new_server(*shared, *tls[0], password="data-secret").start()
        master_port = ports[0] if certificate else self.master.port
        following = ("--replicaof", "127.0.0.1", str(master_port))
        self.replica = new_server(*shared, *following, *tls[1], password="data-secret").start()
        until(lambda: self.replica.client.info()["master_link_status"] == "up")
        self.sentinel = Sentinel(
            directory / "sentinel", master_port, "data-secret", *tls[2], password="watch-secret"
        )
        hosts = (
            f"127.0.0.1:{free_port()},127.0.0.1:{ports[2] if certificate else self.sentinel.port}"
        )
        self.url = f"+sentinel://:data-secret@{hosts}/main/0?sentinel_password=watch-secret"
        self.url = f"rediss{self.url}&{certificate.query}" if certificate else f"redis{self.url}"

    def crash_master(self):
        """Once the replica has every write so far, and the Sentinel knows of the replica."""
        until(lambda: self.sentinel.client.sentinel_slaves("main"))
        offset = self.master.client.info()["master_repl_offset"]
        until(lambda: self.replica.client.info()["slave_repl_offset"] >= offset)
        self.master.stop()

    def has_failed_over(self):
        return self.sentinel.client.sentinel_masters()["main"]["config-epoch"] > 0

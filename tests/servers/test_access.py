"""Passwords, ACL users, TLS and sockets."""

import re
import tempfile
from pathlib import Path

import pytest
import redis

import jobpool
from servers.rigs import Certificate
from servers.trials import does_its_work, refusal
from support import free_port

MANUAL = Path(__file__).parents[2] / "docs" / "redis.md"
SOURCE = Path(jobpool.__file__).parent


def documented_acl():
    return re.search(r"ACL SETUSER ([^`]*)", MANUAL.read_text())[1].split()


def test_a_password(new_server, new_site):
    server = new_server(password="secret/#?").start()
    does_its_work(new_site(server), server.url.replace("//", "//:secret%2F%23%3F@"))


@pytest.mark.matrix
@pytest.mark.parametrize("login", ["", ":wrong-secret@", "nobody:secret@"])
def test_a_wrong_or_missing_password_fails_at_once(new_server, new_site, login):
    server = new_server(password="secret").start()
    said = refusal(new_site(server), server.url.replace("//", f"//{login}"))
    assert re.search("Authentication required|invalid username-password", said)


def test_the_documented_acl_is_enough(new_server, new_site):
    server = new_server(password="admin").start()
    server.client.execute_command("ACL", "SETUSER", *documented_acl())
    site = new_site(server)
    site.redis = redis.Redis("127.0.0.1", server.port, db=3, password="admin", protocol=2)
    does_its_work(site, f"redis://jobpool:secret@127.0.0.1:{server.port}/3")
    site.run("failed", "retry", "--all")
    assert not site.failures()
    denied = {entry["object"] for entry in server.client.acl_log()}
    assert denied <= {"client", "client|setinfo"}  # redis-py's greeting, which it can do without


def test_the_documented_acl_has_every_command_in_the_source_and_no_other(server):
    files = [*SOURCE.glob("queue/**/*.*"), *SOURCE.glob("engines/native/*.py")]
    files += SOURCE.glob("engines/claiming/*.py")
    files += SOURCE.glob("fleet/lists/**/*.*")
    text = "".join(file.read_text() for file in files if file.suffix in (".py", ".lua"))
    words = {word.lower() for word in re.findall(r"""[( ]["']([A-Z]{3,})["'][,)]""", text)}
    commands = words & server.client.command().keys() - {"sentinel"}
    granted = {rule[1:] for rule in documented_acl() if rule.startswith("+")}
    celerys = {"zmscore", "zremrangebyrank"}  # which the page names with Celery's keys
    assert all(f"`{command}`" in MANUAL.read_text() for command in celerys)
    assert granted == commands - celerys | {"select", "hvals", "lrange"}  # two for 0.1.0


@pytest.mark.parametrize("rule", ["-evalsha", "-hset", "resetkeys"])
def test_an_acl_that_falls_short_fails_at_once(site, rule):
    site.redis.execute_command("ACL", "SETUSER", *documented_acl(), rule)
    said = refusal(site, site.server.url.replace("//", "//jobpool:secret@"))
    assert re.search("permissions|can't run|can't access", said)


def test_tls_with_a_client_certificate(new_server, new_site, tmp_path):
    certificate, port = Certificate(tmp_path), free_port()
    server = new_server(*certificate.serving_on(port)).start()
    does_its_work(new_site(server), f"rediss://127.0.0.1:{port}?{certificate.query}")


def test_tls_checks_the_authority_and_the_name_unless_told_not_to(new_server, new_site, tmp_path):
    certificate, port = Certificate(tmp_path, "DNS:elsewhere.invalid"), free_port()
    site = new_site(new_server(*certificate.serving_on(port)).start())
    url = f"rediss://127.0.0.1:{port}?{certificate.query}"
    assert "mismatch" in refusal(site, url)
    assert "certificate verify failed" in refusal(site, f"rediss://127.0.0.1:{port}")
    for lenience in ("ssl_check_hostname=false", "ssl_cert_reqs=none"):
        assert jobpool.App(f"{url}&{lenience}", "resque").enqueue("Job")


def test_a_unix_socket(new_server, new_site):
    with tempfile.TemporaryDirectory() as short:  # a socket's path has about 100 bytes
        server = new_server("--unixsocket", f"{short}/redis.sock", password="secret").start()
        does_its_work(new_site(server), f"unix://:secret@{short}/redis.sock")

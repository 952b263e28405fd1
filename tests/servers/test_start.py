"""What a pool makes of the server that it finds at its start."""

import signal
import socketserver
import threading

import hiredis
import pytest

from jobpool.queue.client import Client
from jobpool.queue.compat import check_server
from jobpool.queue.errors import RedisUnusable
from servers.trials import refusal
from support import Pool, free_port, until


class Redis5(socketserver.BaseRequestHandler):
    """Answers INFO as an old server does, and knows no other command."""

    def handle(self):
        reader, info = hiredis.Reader(), b"# Server\r\nredis_version:5.0.14\r\n"
        while data := self.request.recv(65536):
            reader.feed(data)
            while command := reader.gets():
                reply = b"$%d\r\n%b" % (len(info), info)
                reply = reply if command[0] == b"INFO" else b"-ERR unknown command"
                self.request.sendall(reply + b"\r\n")


def test_a_server_that_is_too_old_is_refused(site):
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Redis5) as old:
        old.daemon_threads = True
        threading.Thread(target=old.serve_forever, args=(0.02,), daemon=True).start()
        said = refusal(site, f"redis://127.0.0.1:{old.server_address[1]}")
        old.shutdown()
    assert "is version 5.0.14; jobpool needs 6.2 or later" in said


@pytest.mark.matrix
@pytest.mark.parametrize("database", [0, 1])
def test_cluster_mode_is_refused(new_server, new_site, database):
    server = new_server("--cluster-enabled", "yes", "--cluster-port", str(free_port())).start()
    said = refusal(new_site(server), f"redis://127.0.0.1:{server.port}/{database}")
    assert "cluster mode" in said or "DB index is out of range" in said


def test_a_database_that_the_server_lacks_is_refused(site):
    assert "DB index is out of range" in refusal(site, f"redis://127.0.0.1:{site.server.port}/99")


def test_an_unknown_option_in_the_url_is_refused(site):
    assert "socket_timout" in refusal(site, f"{site.server.url}?password=secret&socket_timout=3")


@pytest.mark.parametrize(("policy", "warnings"), [("allkeys-lru", 1), ("volatile-lru", 0)])
def test_a_server_that_may_evict_jobs_is_warned_of_once(new_server, new_site, policy, warnings):
    site = new_site(new_server("--maxmemory", "1gb", "--maxmemory-policy", policy).start())
    site.config("default: 3")
    pool = site.start()
    site.push("note")
    site.await_event("note")
    pool.signal(signal.SIGQUIT)
    pool.wait()
    assert site.log().count(f"may evict jobs (maxmemory-policy {policy})") == warnings


def test_a_redis_that_is_not_up_yet_is_waited_for(new_server, new_site):
    site = new_site(new_server())
    pool = site.spawn("--pidfile", site.pidfile)
    site.await_log("workers are waiting for their store")
    [first] = pool.workers()
    Pool(first).signal(signal.SIGKILL)  # which is no reason to give up
    pool.await_workers(1, other_than={first})
    assert site.pid() is None

    site.server.start()
    until(lambda: site.pid() == pool.pid)
    site.push("note")
    site.await_event("note")


def test_that_wait_ends_with_boot_timeout(new_server, new_site):
    site = new_site(new_server())
    site.config("{default: 1, settings: {boot_timeout: 3s}}")
    said = site.run(status=1).stderr.splitlines()[-1]
    assert "boot_timeout" in said
    assert f"127.0.0.1:{site.server.port}" in said


@pytest.mark.matrix
@pytest.mark.parametrize("command", ["EVALSHA", "EVAL", "BLMOVE"])
def test_a_server_without_a_command_that_jobs_need_is_refused(new_server, new_site, command):
    server = new_server("--rename-command", command, "").start()
    assert f"refuses {command}, which jobpool needs" in refusal(new_site(server), server.url)


def test_so_is_one_without_a_command_that_scripts_call(new_server, new_site):
    server = new_server("--rename-command", "HSET", "other").start()
    assert "Unknown Redis command" in refusal(new_site(server), server.url)


def test_the_check_stays_within_its_prefix_and_passes_a_full_server(server):
    server.client.execute_command("ACL", "SETUSER", "rq", "on", ">secret", "~rq:*", "+@all")
    connection = Client(server.url.replace("//", "//rq:secret@"), "rq").connection()
    assert check_server(connection) == []
    server.client.config_set("maxmemory", 1)
    assert check_server(connection) == []
    assert not server.client.acl_log() and not server.client.dbsize()

    server.client.execute_command("ACL", "SETUSER", "rq", "-blmove")
    with pytest.raises(RedisUnusable, match=r"Redis at .* refuses BLMOVE"):
        check_server(connection)

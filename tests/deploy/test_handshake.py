"""A swap between releases, of which one knows more fields than the other."""

import json
import socket
from dataclasses import fields

from jobpool.daemon.pid_proxy import PidProxy
from jobpool.daemon.successor import Inheritance
from jobpool.daemon.swap import Predecessor

# Makes its manager say more, wherever it speaks to another.
LATER_RELEASE = """
    dumps = json.dumps

    def with_more(message, **options):
        return dumps(message | {"novelty": 1} if isinstance(message, dict) else message, **options)

    json.dumps = with_more
"""


def test_unknown_fields_are_ignored(site):
    site.app(LATER_RELEASE)
    site.start()
    site.run("pause")
    for _ in range(2):
        assert "has taken over" in site.run("swap").stdout
    assert json.loads(site.run("status", "--json").stdout)["paused"]


def test_the_proxy_ignores_unknown_words():
    ours, theirs = socket.socketpair()
    with ours, theirs:
        proxy = PidProxy(ours.fileno(), manager=5)
        theirs.sendall(b"novelty 7\nnovelty a b\nexit 3 more\n")
        assert proxy.listen()
    assert (proxy.manager, proxy.status) == (5, 3)


def test_no_field_is_sent_that_release_0_1_0_would_fail_on():
    sent = [" ".join(field.name for field in fields(Inheritance))]
    sent.insert(0, " ".join(Predecessor.__struct_encode_fields__))
    assert sent == [
        "pid stopping lineage under_pid_1 embedded bequest",
        "path lineage_name under_pid_1 channel connection stderr",
    ]

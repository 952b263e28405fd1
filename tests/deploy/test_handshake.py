"""A swap between releases, of which one knows more fields than the other."""

import json
import socket
from dataclasses import fields

from jobpool.daemon.pid_proxy import PidProxy
from jobpool.daemon.swap import Inheritance
from jobpool.daemon.takeover import Predecessor

# Makes its manager say more, wherever it speaks to another.
LATER_RELEASE = """
    from jobpool.daemon import identity
    from jobpool.daemon import swap
    from jobpool.daemon import daemon
    from jobpool.pool import control
    from jobpool.pool.manager.counts import Counts

    def with_more(function):
        return lambda *arguments: function(*arguments) | {"novelty": 1}

    for module in (identity, office, successor):
        module.asdict = with_more(module.asdict)
    Counts.bequest = with_more(Counts.bequest)
    control.line = lambda message, line=control.line: line(message | {"novelty": 1})
"""


def test_unknown_fields_are_ignored(site):
    site.app(LATER_RELEASE)
    site.start()
    site.run("pause")
    for _ in range(2):
        assert "has taken over" in site.run("swap").stdout
    assert json.loads(site.run("status", "--json").stdout)["paused"]


def test_the_stand_in_ignores_unknown_words():
    ours, theirs = socket.socketpair()
    with ours, theirs:
        stand_in = PidProxy(ours.fileno(), manager=5)
        theirs.sendall(b"novelty 7\nnovelty a b\nexit 3 more\n")
        assert stand_in.listen()
    assert (stand_in.manager, stand_in.status) == (5, 3)


def test_no_field_is_sent_that_release_0_1_0_would_fail_on():
    sent = [" ".join(field.name for field in fields(each)) for each in (Predecessor, Inheritance)]
    assert sent == [
        "pid stopping lineage under_pid_1 embedded bequest",
        "path lineage_name under_pid_1 channel connection stderr",
    ]

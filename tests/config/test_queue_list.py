import pytest

from jobpool.config import ConfigError, QueueList

KNOWN = ["mail_b", "mail_a", "low", ".hidden", "x/y", "q1", "q2", "q*", "q-"]


@pytest.mark.parametrize(
    ("text", "queues"),
    [
        ("new,low,new", ["new", "low"]),
        ("mail_b,mail_*,new", ["mail_b", "mail_a", "new"]),
        ("*,!q?,!mail_*", ["low", "x/y"]),
        ("!low,low,q1", ["q1"]),
        ("*hidden,?hidden,[.]hidden", []),
        (".*", [".hidden"]),
        ("q[2-9],q[1]", ["q2", "q1"]),
        ("q[!1*]", ["q-", "q2"]),
        ("q[^1*]", ["q-", "q2"]),
        (r"q[1\-3]", ["q-", "q1"]),
        (r"q\*", ["q*"]),
        ("m*l*a", ["mail_a"]),
        ("{low}", ["{low}"]),
    ],
)
def test_expand(text, queues):
    assert QueueList.parse(text).expand(iter(KNOWN)) == queues


def test_parts():
    queues = QueueList.parse(" high , !b*, low,")
    assert (queues.name, queues.patterns) == ("high,!b*,low", ("high", "low"))
    assert not queues.has_globs
    assert QueueList.parse("a,b?").has_globs


def test_many_stars_do_not_backtrack():
    assert not QueueList.parse("*a" * 200 + "b").serves("a" * 1000)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (" , ", "no queue"),
        ("!a", "no queue"),
        ("a,!a", "no queue"),
        ("a\nb", "control"),
        ("a\ud800", "control"),
        ("é" * 501, "1000 bytes"),
        ("q[1", "broken"),
        ("q[9-1]", "broken"),
        ("*,!q[]", "broken"),
    ],
    ids=range(9),
)
def test_refused(text, cause):
    with pytest.raises(ConfigError, match=cause):
        QueueList.parse(text)

import json
from fnmatch import fnmatchcase

import yaml
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from jobpool.config import ConfigError, Count, QueueList, redact
from jobpool.config.settings import SETTINGS

seeded = settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=100,
    suppress_health_check=list(HealthCheck),
)


def joined(pieces, max_size):
    return st.lists(st.sampled_from(pieces), max_size=max_size).map("".join)


names = st.text("abé0:_-.#'\"&%", min_size=1, max_size=6) | st.sampled_from(["on", "null", "007"])
queue_lists = st.lists(names, min_size=1, max_size=3).map(",".join)
bounds = st.tuples(st.integers(0, 99), st.integers(0, 99))
count_maps = st.dictionaries(queue_lists, bounds.map(lambda two: Count(*sorted(two))), max_size=5)

NOISE = [
    *"\n\n\t :,-[]{}'\"#!*&?|>~1a\\\0é",
    ": ",
    "\n  ",
    "&a ",
    "*a",
    "<<: ",
    "${",
    "---",
    "a: 1",
]
keys = st.sampled_from([*SETTINGS, "settings", "groups", "rq", "live", "a", "<<", ""])
trees = st.recursive(
    st.none() | st.integers(-1, 3) | joined([*"1.:/@[s-", "redis://", "${"], 4),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(keys, inner, max_size=3),
    max_leaves=5,
)


def loads_or_is_refused_with_its_line(loaded, text):
    try:
        counts = loaded(text, "live").counts
    except ConfigError as error:
        assert str(error).startswith("pool.yml, line ")
    else:
        assert all(0 <= count.min <= count.max <= 1000 for count in counts.values())


@seeded
@given(top=count_maps, live=count_maps, other=count_maps, flow=st.booleans())
def test_an_environment_is_merged_over_the_top_level(loaded, top, live, other, flow):
    def spelled(counts):
        return {name.replace(",", " , "): str(count) for name, count in counts.items()}

    document = spelled(top) | {"live": spelled(live), "other": spelled(other)}
    text = yaml.safe_dump(document, default_flow_style=flow, allow_unicode=True)
    assert loaded(text, "live").counts == top | live


@seeded
@given(joined(NOISE, 25))
def test_any_text_loads_or_is_refused(loaded, text):
    loads_or_is_refused_with_its_line(loaded, text)


@seeded
@given(st.dictionaries(keys, trees, max_size=2), st.sampled_from(["top", "settings", "group"]))
def test_any_structure_loads_or_is_refused(loaded, tree, place):
    wrapped = {"top": tree, "settings": {"settings": tree}}
    wrapped["group"] = {"settings": {"groups": {"a": tree}}}
    loads_or_is_refused_with_its_line(loaded, json.dumps(wrapped[place]))


@seeded
@given(
    st.lists(joined(["a", "b", "*", "?", "[a-b]", "[!a]"], 4).filter(bool), min_size=1, max_size=3),
    st.lists(st.text("abc", min_size=1, max_size=4), max_size=8),
)
def test_globs_agree_with_fnmatch(patterns, known):
    queues = QueueList.parse(",".join(patterns) + ",!*c")
    expanded = queues.expand(known)
    assert len(expanded) == len(set(expanded))
    for queue in known:
        matches = any(fnmatchcase(queue, pattern) for pattern in patterns) and queue[-1] != "c"
        assert queues.serves(queue) == (queue in expanded) == matches


@seeded
@given(st.sampled_from(["", "bob"]), joined([*"Z1@/:?#&=%[]'\"\\", "://"], 10))
def test_a_password_of_any_characters_is_hidden(user, password):
    shown = redact(f"at redis://{user}:{password}@cache:1/0 today")
    assert shown == f"at redis://{user}:***@cache:1/0 today"

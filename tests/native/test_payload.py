"""Properties of the payload's writer and reader, on seeded random input."""

import base64
import datetime
import enum
import json

import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from jobpool.queue import outcomes, payload
from jobpool.queue.claims import Claim
from jobpool.queue.errors import BadPayload, seconds
from jobpool.queue.failure import Failure
from jobpool.queue.format import RESQUE
from jobpool.queue.payload import KEYWORDS, MAX_DEPTH, Meta

seeded = settings(
    derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
keys = st.text(max_size=5) | st.sampled_from([KEYWORDS, "class", "jobpool", "at"])
numbers = st.integers(-(10**40), 10**40) | st.floats(allow_nan=False, allow_infinity=False)
values = st.recursive(
    st.none() | st.booleans() | numbers | st.text(max_size=8),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(keys, inner, max_size=3),
    max_leaves=8,
)
arguments = st.lists(values, max_size=3)
Colour = enum.Enum("Colour", "RED")


def enqueued(args, kwargs, due=17):
    """With the due time filled in, as Redis does it."""
    return payload.write("name", args, kwargs, Meta(run="r", at=0)) + b"%d}}" % due


@seeded
@given(arguments, st.dictionaries(keys, values, max_size=2))
@example([{KEYWORDS: {"a": 1}}], {})
@example([-0.0, 1.0, 2**64, []], {KEYWORDS: {}})
def test_arguments_arrive_exactly_as_they_were_sent(args, kwargs):
    raw = enqueued(args, kwargs)
    read = payload.read(raw)
    assert repr(read.arguments()) == repr((args, kwargs))  # which tells 1 from 1.0 and True
    assert (read.name, read.meta) == ("name", Meta(run="r", at=17))
    only_what_resque_keeps = {field: json.loads(raw)[field] for field in ("class", "args")}
    assert payload.read(json.dumps(only_what_resque_keeps).encode()).arguments() == (args, kwargs)


@seeded
@given(
    st.sampled_from(
        [
            *({1}, b"", {1: 2}, {None: 2}, datetime.date(2020, 1, 1), Colour.RED, object()),
            *(float("nan"), float("inf"), "\ud800", {"\ud800": 1}, 10**5000),
        ]
    ).map(lambda value: lambda: value),  # hidden from repr, which refuses the long integer
    st.lists(st.sampled_from([lambda v: [0, v], lambda v: (v,), lambda v: {"k": v}]), max_size=4),
    st.booleans(),
)
def test_a_value_that_would_arrive_changed_is_refused_wherever_it_lies(make, wrappers, keyword):
    value = make()
    for wrap in wrappers:
        value = wrap(value)
    with pytest.raises(BadPayload, match="name"):
        enqueued([], {"key": value}) if keyword else enqueued([value], {})


@seeded
@given(st.lists(st.booleans(), min_size=MAX_DEPTH - 2, max_size=MAX_DEPTH + 2), st.booleans())
def test_writer_and_reader_agree_on_the_limit_of_nesting(shape, keyword):
    value = 0
    for is_list in shape:
        value = [value] if is_list else {"k": value}
    args, kwargs = ([], {"key": value}) if keyword else ([value], {})
    bare = json.dumps({"class": "name", "args": args or [{KEYWORDS: kwargs}]}).encode()
    for attempt in (lambda: payload.read(bare), lambda: payload.read(enqueued(args, kwargs))):
        if len(shape) <= MAX_DEPTH:
            assert attempt().arguments() == (args, kwargs)
        else:
            with pytest.raises(BadPayload, match="nested deeper"):
                attempt()


def test_a_value_that_holds_itself_is_refused():
    loop = []
    loop += [loop] * 3000
    with pytest.raises(BadPayload, match="limit"):
        enqueued([loop], {})


@seeded
@given(arguments, st.dictionaries(st.sampled_from(["queue", "é", ""]), values), st.booleans())
def test_bookkeeping_leaves_every_other_field_as_it_was(args, others, ascii):
    fields = {"class": "name", "args": args, **others}
    raw = json.dumps(fields, ensure_ascii=ascii, indent=1).encode()
    once = payload.rewrite(raw, Meta(deaths=1))
    twice = RESQUE.rewrite_open(once, Meta(run="r", tries=2)) + b"5}}"
    assert repr(json.loads(twice)) == repr(fields | {"jobpool": {"run": "r", "tries": 2, "at": 5}})


@st.composite
def damaged(draw):
    raw = enqueued(draw(arguments), {})
    pieces = st.binary(max_size=2) | st.sampled_from([b'"', b"\\u", b"-", b"1e999", b",", b"}"])
    for _ in range(draw(st.integers(0, 3))):
        at = draw(st.integers(0, len(raw)))
        raw = raw[:at] + draw(pieces) + raw[at + draw(st.integers(0, 2)) :]
    return raw


@settings(seeded, max_examples=300)
@given(damaged() | st.binary())
def test_any_bytes_either_run_or_fail_with_a_record_that_is_json(raw):
    claim = Claim("worker", 1, "default", raw, RESQUE)
    try:
        meta = payload.read(raw).meta
    except BadPayload as error:
        record = json.loads(b"{" + outcomes.unreadable(claim, error).data)
        assert base64.b64decode(record["raw_base64"]) == raw
    else:
        record = json.loads(b"{" + outcomes.failed(claim, meta, Failure("E", "")).data)
        assert record["payload"] == json.loads(raw)
        again = payload.read(outcomes.died(claim, meta, "died", alone=True).data)
        assert (again.args, again.meta.deaths) == (payload.read(raw).args, 1)


@pytest.mark.parametrize(
    ("keep", "written"), [(0.0, b""), (60.0, b'"keep":60,'), (0.5, b'"keep":0.5,')]
)
def test_durations_are_written_as_javascript_would_write_them_again(keep, written):
    raw = payload.write("name", [], {}, Meta(keep=seconds(keep, "keep"), at=0)) + b"1}}"
    assert raw == b'{"class":"name","args":[],"jobpool":{%s"at":1}}' % written
    assert payload.rewrite(raw, payload.read(raw).meta) == raw

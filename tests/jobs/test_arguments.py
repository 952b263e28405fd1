"""Arguments and results that follow their annotations."""

import collections
import dataclasses
import enum
import functools
import json
from collections.abc import Sequence
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from pathlib import Path
from typing import Any, NamedTuple, TypedDict
from uuid import UUID, uuid4
from zoneinfo import ZoneInfo

import msgspec
import pydantic
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import jobpool
import jobpool.testing
from jobpool.queue import payload
from support import until

ID = UUID(int=7)
Colour = enum.Enum("Colour", "RED GREEN")
Size = enum.StrEnum("Size", "S M")


class Text(str):
    pass


@dataclasses.dataclass(frozen=True)
class Line:
    sku: UUID
    price: Decimal = Decimal(1)
    note: Any = dataclasses.field(default=None, compare=False)


@dataclasses.dataclass(frozen=True)
class GiftLine(Line):
    wrapping: str = "red"


@dataclasses.dataclass
class Tree:
    children: list["Tree"]


class Point(msgspec.Struct, rename="camel"):
    made_on: date


class Pair(NamedTuple):
    id: UUID
    count: int


class Row(TypedDict):
    at: tuple[int, int]


class Order(pydantic.BaseModel, strict=True):
    order_id: UUID = pydantic.Field(validation_alias="orderId")
    extra: Any = None


class Login(pydantic.BaseModel):
    password: pydantic.SecretStr


def job_taking(annotation):
    def function(value):
        pass

    function.__annotations__ = {"value": annotation}
    return jobpool.App().job(name="job")(function)


def travel(job, *args, **kwargs):
    """What a worker would call the job with."""
    raw = job.options().write(args, kwargs, "run", "") + b"0}}"
    assert json.loads(raw)
    args, kwargs, misfit = job.signature.decode(*payload.read(raw).arguments())
    assert misfit is None
    return [*args, *kwargs.values()]


def exactly(value):
    """A form that is equal only if every part is equal and of the same type."""
    if isinstance(value, set | frozenset):
        return type(value), sorted(repr(exactly(each)) for each in value)
    if isinstance(value, list | tuple):
        return type(value), [exactly(each) for each in value]
    if isinstance(value, dict):
        return type(value), [exactly(each) for each in value.items()]
    if isinstance(value, Line | pydantic.BaseModel):
        return type(value), exactly(vars(value))
    if isinstance(value, datetime | time):
        return type(value), value.isoformat()
    return type(value), repr(value)


zones = st.sampled_from([None, UTC, timezone(timedelta(hours=-3.5)), ZoneInfo("Europe/Berlin")])
decimals = st.decimals(allow_nan=False)
HASHABLE = {
    UUID: st.uuids(),
    datetime: st.datetimes(datetime(1950, 1, 1), datetime(2100, 1, 1), timezones=zones),
    date: st.dates(),
    time: st.times(),
    timedelta: st.timedeltas(),
    Decimal: decimals,
    Colour: st.sampled_from(Colour),
    bytes: st.binary(max_size=5),
    Pair: st.builds(Pair, st.uuids(), st.integers()),
}
LEAVES = HASHABLE | {
    Line: st.builds(Line, st.uuids(), decimals, st.none() | st.lists(st.text(max_size=3))),
    Point: st.builds(Point, st.dates()),
    Order: st.builds(Order, orderId=st.uuids()),
}
STRANGERS = st.one_of(
    *LEAVES.values(),
    st.builds(GiftLine, st.uuids()),
    st.builds(Line, st.uuids(), note=st.one_of(*HASHABLE.values())),
    st.builds(Order, orderId=st.uuids(), extra=st.one_of(*HASHABLE.values())),
    st.sampled_from([None, True, str(ID), "2020-01-01", float("nan"), bytearray(b"a"), Path()]),
    st.sampled_from([[], (), set(), frozenset(), {}, {"sku": str(ID)}, Decimal("sNaN")]),
)


@st.composite
def typed_values(draw, stray, depth=3):
    """An annotation, and a strategy for its values. With `stray`, any part may be of another."""
    shapes = ["leaf", "set", "frozenset"] + ["list", "tuple", "dict", "optional"] * bool(depth)
    shape = draw(st.sampled_from(shapes))
    if shape == "leaf":
        kind = draw(st.sampled_from(list(LEAVES)))
        values = LEAVES[kind]
    elif "set" in shape:
        member = draw(st.sampled_from([UUID, date, Colour, bytes, Pair]))
        holder = set if shape == "set" else frozenset
        kind, values = holder[member], st.lists(HASHABLE[member], max_size=3).map(holder)
    else:
        inner, each = draw(typed_values(stray, depth - 1))
        key = draw(st.sampled_from([str, int, UUID, date]))
        kind, values = {
            "list": (list[inner], st.lists(each, max_size=3)),
            "tuple": (tuple[int, inner], st.tuples(st.integers(), each)),
            "dict": (dict[key, inner], st.dictionaries(st.from_type(key), each, max_size=2)),
            "optional": (inner | None, st.none() | each),
        }[shape]
    if stray:
        fitting = values
        values = st.integers(0, 3).flatmap(lambda chance: fitting if chance else STRANGERS)
    return kind, values


seeded = settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=200,
    suppress_health_check=list(HealthCheck),
)


@seeded
@given(typed_values(stray=False), st.data())
def test_a_value_of_the_annotated_type_arrives_as_it_was(typed, data):
    value = data.draw(typed[1])
    assert exactly(travel(job_taking(typed[0]), value=value)) == exactly([value])


@seeded
@given(typed_values(stray=True), st.data())
def test_any_value_arrives_as_it_was_or_is_refused(typed, data):
    value = data.draw(typed[1])
    try:
        arrived = travel(job_taking(typed[0]), value)
    except jobpool.BadPayload as refusal:
        assert str(refusal).startswith("argument 1 of job")
    else:
        assert exactly(arrived) == exactly([value])


@pytest.mark.parametrize(
    ("annotation", "value", "message"),
    [
        (list[Line], [Line(ID), GiftLine(ID)], r"GiftLine at \$\[1\].*as Line.*annotate GiftLine"),
        (dict[str, Line], {"a": Line(ID, note=[1, ID])}, r"UUID at \$\['a'\].note\[1\].* as str"),
        (list[list[Line]], [[], [Line(ID)], [Line(ID, note=(1,))]], r"tuple at \$\[2\]\[0\].note"),
        (list[Line], [Line(ID, note=Path())], r"Path at \$\[0\].note, which cannot travel"),
        (list[Line], [Line("seven")], r"Invalid UUID - at `\$\[0\].sku`"),
        (Order, Order(orderId=ID, extra=ID), r"UUID at \$.extra"),
        (Login, Login(password="hunter2"), r"SecretStr at \$.password, which would arrive changed"),
        (UUID, str(ID), "pass UUID there"),
        (UUID, None, "NoneType"),
        (date, datetime(2020, 1, 1), "It is annotated date"),
        (Decimal, 0.1, "type float"),
        (set[UUID], frozenset([ID]), "frozenset"),
        (Tree, functools.reduce(lambda tree, _: Tree([tree]), range(51), Tree([])), "deeper"),
        (Any, {"a": [ID]}, r"UUID at \$\['a'\]\[0\].*annotate"),
        (str, ID, "type UUID"),
        (UUID | str, ID, "one meaning in JSON"),
        ("Missing", ID, "outside TYPE_CHECKING.*Missing"),
    ],
)
def test_a_refusal_gives_the_path_and_the_remedy(annotation, value, message):
    with pytest.raises(jobpool.BadPayload, match=message):
        travel(job_taking(annotation), value)


@pytest.mark.parametrize(
    ("annotation", "value", "arrives"),
    [
        (str, Text("a"), "a"),
        (str, Size.S, "s"),
        (Any, collections.OrderedDict({Text("a"): (Text("b"),)}), {"a": ["b"]}),
        (Any, collections.OrderedDict(_kwargs={}), {"_kwargs": {}}),
        (Line, Line(ID, note=collections.Counter("a")), Line(ID, note={"a": 1})),
        (Line, Line(ID, note=Text("a")), Line(ID, note="a")),
        (dict[str, dict[str, UUID]], {"_kwargs": {"a": ID}}, {"_kwargs": {"a": ID}}),
        (Size, "s", Size.S),
        (float, 1, 1),
        (int, "as 0.1.0 took it", "as 0.1.0 took it"),
        (UUID | str, str(ID), str(ID)),
        ("Missing", str(ID), str(ID)),
        ("list[UUID]", [ID], [ID]),
        (Path, "a", "a"),
        (Sequence[tuple[int, int]], ((1, 2),), [(1, 2)]),
        (Row, {"at": (1, 2)}, {"at": (1, 2)}),
        (Row, {"at": (1, 2), "more": 3}, {"at": [1, 2], "more": 3}),
    ],
)
def test_what_arrives(annotation, value, arrives):
    assert exactly(travel(job_taking(annotation), value)) == exactly([arrives])


def test_a_datetime_keeps_its_offset_in_a_repeated_hour():
    late = datetime(2026, 10, 25, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Berlin"))
    assert travel(job_taking(datetime), late)[0].isoformat() == "2026-10-25T02:30:00+01:00"


def test_every_kind_of_parameter_is_converted_also_within_a_decorator():
    def passing_on(function):
        return functools.wraps(function)(lambda *args, **kwargs: function(*args, **kwargs))

    @jobpool.App().job
    @passing_on
    def job(a: UUID, /, b: date = None, *more: Decimal, c: bytes, **rest: UUID):  # noqa: RUF013
        pass

    assert travel(job, ID, None, Decimal(1), c=b"c", a2=ID) == [ID, None, Decimal(1), b"c", ID]


def test_positions_are_not_guessed_if_a_decorator_supplies_an_argument():
    def supplying(function):
        return functools.wraps(function)(lambda *args, **kwargs: function(ID, *args, **kwargs))

    @jobpool.App().job
    @supplying
    def job(tenant: UUID, text: str, due: date):
        pass

    assert travel(job, str(ID), due=date.min) == [str(ID), date.min]


def test_plain_annotations_leave_the_payload_as_it_was():
    written = job_taking(dict[str, list[int | None]]).options().write([{"a": [1]}], {}, "r", "")
    assert written == b'{"class":"job","args":[{"a":[1]}],"jobpool":{"run":"r","at":'


def test_jobpool_testing_converts_too():
    job = job_taking(list[UUID])
    with jobpool.testing.isolated() as queue:
        job.enqueue([ID])
        assert queue.jobs[0].args == [[ID]]


JOBS = """
    import dataclasses, datetime, decimal, uuid

    @dataclasses.dataclass
    class Line:
        price: decimal.Decimal

    @app.job(keep_result=60)
    ASYNC def total(account: uuid.UUID, *, lines: list[Line] = ()) -> decimal.Decimal:
        record("total", repr([account, lines]), seen=repr(jobpool.current_job().args))
        return sum(line.price for line in lines) if lines else "nothing"

    app.on_failure(lambda job, failure: record("failed", repr(job.args)))
"""


@pytest.mark.parametrize(
    ("keyword", "settings"),
    [("", "{}"), ("", "{fork_per_job: true}"), ("async ", "{concurrency: 5}")],
)
def test_through_a_pool(site, define, keyword, settings):
    jobs, account = define(JOBS.replace("ASYNC ", keyword)), uuid4()
    site.config(f"default: 1\nsettings: {settings}")
    handle = jobs.total.enqueue(account, lines=[jobs.Line(Decimal("1.10"))])
    [sent] = site.waiting()
    assert sent["args"] == [str(account), {"_kwargs": {"lines": [{"price": "1.10"}]}}]
    site.push("total", str(ID))
    site.push("total", "as 0.1.0 stored it")
    outdated = {
        **sent,
        "args": [str(ID), {"_kwargs": {"lines": [{"cost": "1"}]}}],
        "jobpool": {"typed": True},
    }
    site.redis.rpush("resque:queue:default", json.dumps(outdated))
    site.start()
    assert exactly(handle.result(30)) == exactly(Decimal("1.10"))
    assert exactly(jobs.app.find(handle.id).result()) == exactly(Decimal("1.10"))
    assert jobs.total.handle(handle.run).status().args == [account]
    assert jobs.total.enqueue(ID).result(30) == "nothing"  # though the annotation is wrong
    assert site.values("total")[:3] == [
        f"[{account!r}, [Line(price=Decimal('1.10'))]]",
        f"[{ID!r}, ()]",
        "['as 0.1.0 stored it', ()]",
    ]
    assert site.events("total")[0]["seen"] == repr([account])
    [failure] = until(site.failures)
    assert "argument 'lines' of jobs.total does not fit" in failure["error"]
    site.await_event("failed", repr([ID]))


def test_the_command_and_cron(site):
    site.app(
        JOBS.replace("ASYNC ", "")
        + """
    for number in (1, 2):
        app.cron("* * * * * *", args=[uuid.UUID(int=number)], kwargs={"lines": []})(total)
    """
    )
    site.start()
    call = ["enqueue", "jobs.total", f'"{ID}"', "--kwarg", 'lines=[{"price": "2.50"}]', "--wait"]
    assert site.run(*call).stdout == '"2.50"\n'
    assert "Invalid UUID" in site.run("enqueue", "jobs.total", '"7"', status=2).stderr
    for number in (1, 2):
        site.await_event("total", f"[{UUID(int=number)!r}, []]")
    with pytest.raises(jobpool.BadPayload):
        jobpool.App().cron("* * * * *", args=["7"])(job_taking(UUID))

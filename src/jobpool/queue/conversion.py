"""Turning a value into plain JSON and back, as its annotation says."""

import contextlib
import typing
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any, NoReturn

import msgspec
from msgspec import inspect as nodes

from jobpool.queue import payload
from jobpool.queue.comparison import Difference, at, first_difference, is_model, path_to
from jobpool.queue.errors import BadPayload
from jobpool.queue.payload import Encoded

# What JSON gives back by itself. A class that msgspec does not know is plain too: it may be a
# protocol that plain values fit.
_PLAIN_NODES = (
    *(nodes.AnyType, nodes.NoneType, nodes.BoolType, nodes.IntType, nodes.FloatType, nodes.StrType),
    *(nodes.LiteralType, nodes.ListType, nodes.DictType, nodes.TypedDictType, nodes.UnionType),
    *(nodes.CustomType, nodes.RawType, nodes.Metadata),
)
_NUMBER_NODES = (nodes.IntType, nodes.FloatType)
_TUPLE_NODES = (nodes.TupleType, nodes.VarTupleType)


class Converter:
    """For an annotation that cannot be followed: plain JSON only, which arrives as it is."""

    is_typed = False  # whether it refuses plain JSON that is not of the annotated type

    def __init__(self, remedy: str = payload.REMEDY) -> None:
        self._remedy = remedy

    def encode(self, value: object, what: str) -> object:
        """What stands for `value` in a payload. Raises BadPayload if it would arrive changed."""
        payload.check(value, what, self._remedy)
        return value

    def decode(self, plain: object) -> object:
        """The value that parsed JSON stands for. Raises some Exception if it does not fit."""
        return plain


class TypedConverter(Converter):
    """Proves that a value will arrive as it is, by decoding it in the producer and comparing."""

    is_typed = True

    def __init__(self, annotation: Any) -> None:
        self._decode = msgspec.json.Decoder(annotation, dec_hook=_decode_model).decode
        self._name = annotation.__name__ if isinstance(annotation, type) else str(annotation)

    def encode(self, value: object, what: str) -> object:
        try:
            json = _encode(value)
            encoded = Encoded(json, what)
            difference = first_difference([value], [self._decode(json)])
        except BadPayload:
            raise
        except _UnknownType as unknown:
            part = unknown.args[0]
            problem = f"holds a value of type {type(part).__name__}{path_to(value, part)}"
            self._refuse(what, f"{problem}, which cannot travel", "pass its id, or its data")
        except Exception as error:  # a model's validators may raise anything
            problem = f"({type(value).__name__}) does not fit: {error!s:.500}"
            self._refuse(what, problem, "pass the annotated type, or change the annotation")
        if difference:
            self._refuse(what, *_describe(difference))
        return encoded

    def decode(self, plain: object) -> object:
        return self._decode(_encode(plain))

    def _refuse(self, what: str, problem: str, remedy: str) -> NoReturn:
        raise BadPayload(f"{what} {problem}. It is annotated {self._name}; {remedy}") from None


class TupleConverter(Converter):
    """For plain JSON with tuples. It takes what a plain annotation does, and restores those."""

    def __init__(self, annotation: Any) -> None:
        super().__init__()
        self._typed = TypedConverter(annotation)

    def decode(self, plain: object) -> object:
        with contextlib.suppress(msgspec.ValidationError):
            value = self._typed.decode(plain)
            if msgspec.json.decode(_encode(value)) == plain:  # a TypedDict drops unknown keys
                return value
        return plain


def converter_for(annotation: object, namespace: dict[str, Any]) -> Converter | None:
    """None for a plain annotation. Names in it are looked up in `namespace`."""
    try:
        holder = SimpleNamespace(__annotations__={"it": annotation})
        resolved = typing.get_type_hints(holder, namespace, include_extras=True)["it"]
        special = [node for node in _walk(nodes.type_info(resolved), set()) if not _is_plain(node)]
        if not special:
            return None
        if all(isinstance(node, _TUPLE_NODES) for node in special):
            return TupleConverter(resolved)
        return TypedConverter(resolved)
    except NameError as error:
        return Converter(f"its annotation needs an import outside TYPE_CHECKING, for {error}")
    except Exception as error:  # an annotation may be any expression
        return Converter(f"give it an annotation with one meaning in JSON ({error!s:.300})")


def _walk(node: object, seen: set[int]) -> Iterator[nodes.Type]:
    """All the types within one of msgspec's descriptions, which may be recursive."""
    if isinstance(node, nodes.Field):
        node = node.type
    if isinstance(node, tuple):
        for each in node:
            yield from _walk(each, seen)
    elif isinstance(node, nodes.Type) and id(node) not in seen:
        seen.add(id(node))
        yield node
        yield from _walk(msgspec.structs.astuple(node), seen)


def _is_plain(node: nodes.Type) -> bool:
    if isinstance(node, nodes.CustomType):
        return not is_model(node.cls)
    if isinstance(node, nodes.DictType) and isinstance(node.key_type, _NUMBER_NODES):
        return False  # JSON's keys are text
    return isinstance(node, _PLAIN_NODES)


class _UnknownType(Exception):
    """Carries the value that the encoder could not write."""


def _encode_other(value: Any) -> object:
    if is_model(type(value)):
        return msgspec.Raw(value.model_dump_json(by_alias=False, round_trip=True, warnings=False))
    if isinstance(value, str | int | float):
        return payload.plain_scalar(value)
    raise _UnknownType(value)


def _decode_model(kind: Any, plain: object) -> object:
    if not is_model(kind):
        return plain  # which msgspec takes only if it is of that class
    return kind.model_validate_json(_encode(plain), by_name=True)


_encode = msgspec.json.Encoder(enc_hook=_encode_other).encode


def _describe(difference: Difference) -> tuple[str, str]:
    """The problem and its remedy. Values are left out, as they may be secret."""
    sent, arrived = type(difference.sent).__name__, type(difference.arrived).__name__
    holds = f"holds a value of type {sent}{at(difference.path)}"
    if sent == arrived:
        return f"{holds}, which would arrive changed", "pass its data in a form that JSON keeps"
    return f"{holds}, which would arrive as {arrived}", f"pass {arrived} there, or annotate {sent}"

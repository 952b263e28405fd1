"""A job's parameters: which calls fit them, and how each argument travels."""

import contextlib
import functools
import inspect
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from inspect import Parameter
from typing import TYPE_CHECKING, Any, NamedTuple

from jobpool.queue import payload
from jobpool.queue.errors import BadPayload
from jobpool.queue.payload import Encoded

if TYPE_CHECKING:
    from jobpool.queue.conversion import Converter

SHAPES_KEPT = 100  # `**kwargs` can have any number
RESULT = "return"  # as in `__annotations__`, where no parameter can have that name

# The commonest plain annotations, which need no converter to be looked for.
_PLAIN_TYPES = (str, int, float, bool, list, dict)
_PLAIN = (Parameter.empty, None, "None", *_PLAIN_TYPES, *(each.__name__ for each in _PLAIN_TYPES))

# For a call's shape: by position or keyword, each argument that has a converter, and its parameter.
Plan = list[tuple[int | str, Parameter]]


class Arguments(NamedTuple):
    """The arguments of a stored job, converted as far as they fit."""

    args: list[Any]
    kwargs: dict[str, Any]
    misfit: BadPayload | None = None  # about the first that stayed plain JSON


class Signature:
    """Checks and converts the calls of one function."""

    def __init__(self, name: str, function: Callable[..., Any]) -> None:
        self._name, self._function = name, function
        # A decorator may supply arguments, so calls need not fit the function within.
        self._outer = signature_of(function, follow_wrapped=False)
        self._plans: dict[tuple[object, ...], Plan] = {}

    @cached_property
    def converters(self) -> dict[str, "Converter"]:
        """By parameter. Made at first use, as an annotation may name a class further down."""
        annotations = {name: each.annotation for name, each in self._inner.parameters.items()}
        annotations[RESULT] = self._inner.return_annotation
        if not (others := {name: each for name, each in annotations.items() if each not in _PLAIN}):
            return {}
        from jobpool.queue.conversion import converter_for  # many producers never need it

        namespace = _namespace(self._function)
        found = {name: converter_for(each, namespace) for name, each in others.items()}
        return {name: converter for name, converter in found.items() if converter}

    def check(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Plan:
        """A call that cannot work fails in the caller, not later in a worker."""
        if (plan := self._plans.get(shape := (len(args), *kwargs))) is None:
            try:
                self._outer.bind(*args, **kwargs)
            except TypeError as error:
                raise TypeError(f"{self._name}: {error}") from None
            plan = self._plan(len(args), list(kwargs))
            if len(self._plans) < SHAPES_KEPT:
                self._plans[shape] = plan
        return plan

    @property
    def parameters(self) -> Mapping[str, Parameter]:
        """Those of the function within any decorators."""
        return self._inner.parameters

    def knows_positions(self, count: int, keywords: Iterable[str]) -> bool:
        """False if a decorator supplies some of the arguments of a call that has this shape."""
        if self._inner.parameters.keys() == self._outer.parameters.keys():
            return True
        try:
            self._inner.bind(*range(count), **dict.fromkeys(keywords))
        except TypeError:
            return False
        return True

    def encode(
        self, plan: Plan, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> tuple[list[Any], dict[str, Any], bool]:
        """The arguments for a payload, and whether any of them needs to be converted back."""
        args, kwargs, typed = list(args), dict(kwargs), False
        for key, parameter in plan:
            holder: Any = args if isinstance(key, int) else kwargs
            if not _is_implicit_none(holder[key], parameter):
                holder[key] = self.converters[parameter.name].encode(holder[key], self._what(key))
                typed |= isinstance(holder[key], Encoded)
        return args, kwargs, typed

    def decode(self, args: list[Any], kwargs: dict[str, Any]) -> Arguments:
        try:
            plan = self.check(args, kwargs)
        except TypeError:  # the call will say so
            return Arguments(args, kwargs)
        args, kwargs, misfit = list(args), dict(kwargs), None
        for key, parameter in plan:
            holder: Any = args if isinstance(key, int) else kwargs
            try:
                if not _is_implicit_none(holder[key], parameter):
                    holder[key] = self.converters[parameter.name].decode(holder[key])
            except Exception as error:  # a model's validators may raise anything
                problem = f"{self._what(key)} does not fit its annotation: {error!s:.500}"
                misfit = misfit or BadPayload(problem)
        return Arguments(args, kwargs, misfit)

    def encode_result(self, value: object) -> object:
        """The job has done its work, so plain JSON is kept even if the annotation is wrong."""
        if converter := self.converters.get(RESULT):
            try:
                return converter.encode(value, "the job's result")
            except BadPayload as refusal:
                try:
                    payload.check(value, "")
                except BadPayload:
                    raise refusal from None
        return value

    def decode_result(self, plain: object, typed: bool) -> object:
        """`typed` says whether `encode_result` had converted it."""
        converter = self.converters.get(RESULT)
        if converter is None or (converter.is_typed and not typed):
            return plain
        try:
            return converter.decode(plain)
        except Exception as error:
            problem = f"the result of {self._name} does not fit its annotation here: {error!s:.500}"
            raise BadPayload(problem) from None

    @cached_property
    def _inner(self) -> inspect.Signature:
        """That of the function within any decorators, which has the annotations."""
        with contextlib.suppress(ValueError):  # a builtin may have none
            return signature_of(self._function, follow_wrapped=True)
        return self._outer

    def _plan(self, count: int, keywords: list[str]) -> Plan:
        parameters, plan = self._inner.parameters, Plan()
        try:
            bound = self._inner.bind(*range(count), **{name: name for name in keywords}).arguments
        except TypeError:  # a decorator supplies some, so positions say nothing
            bound = {name: name for name in keywords if name in parameters}
        for name, keys in bound.items():
            if name in self.converters:
                each = keys if isinstance(keys, tuple | dict) else [keys]  # *args and **kwargs
                plan += [(key, parameters[name]) for key in each]
        return plan

    def _what(self, key: int | str) -> str:
        return f"argument {key + 1 if isinstance(key, int) else repr(key)} of {self._name}"


def signature_of(function: Callable[..., Any], *, follow_wrapped: bool) -> inspect.Signature:
    """As `inspect.signature`, also if an annotation's names exist only for type checkers."""
    if sys.version_info >= (3, 14):
        from annotationlib import Format

        return inspect.signature(
            function, follow_wrapped=follow_wrapped, annotation_format=Format.FORWARDREF
        )
    return inspect.signature(function, follow_wrapped=follow_wrapped)


ANY_CALL = Signature("a job", lambda *args, **kwargs: None)  # for one that is known only by name


def _is_implicit_none(value: object, parameter: Parameter) -> bool:
    """As in `def job(due: date = None)`."""
    return value is None and parameter.default is None


def _namespace(function: Callable[..., Any]) -> dict[str, Any]:
    """The globals that a function's annotations were written in."""
    function = inspect.unwrap(function)
    if isinstance(function, functools.partial):
        return _namespace(function.func)
    module = sys.modules.get(function.__module__)
    return getattr(function, "__globals__", None) or getattr(module, "__dict__", {})

"""A job's arguments and errors as the dashboard shows them, and searches them: without secrets."""

import json
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import cache, cached_property
from itertools import islice, takewhile
from typing import Any

from jobpool.fleet import JobRow
from jobpool.queue.app import App
from jobpool.queue.parameters import Parameters, loaded, parameters_of
from jobpool.web import masking
from jobpool.web.masking import MASK

IN_A_ROW, ON_A_PAGE = 300, 30_000  # characters
MOST_ECHOES = 50
DEEPEST = 30
_KEYWORD = re.compile(r"\b(\w+)(?:=|': )")  # as RQ writes one, and as Celery does


class Signatures:
    """Finds jobs' parameters: in this process's code, or else as pools have published them."""

    def __init__(self, app: App, published: Callable[[], Mapping[str, Parameters]]) -> None:
        self._app, self._published = app, cache(published)
        self.of = cache(self._find)

    def _find(self, name: str) -> Parameters:
        celery = sys.modules.get("celery")
        job = self._app.jobs.get(name) or (celery and celery.current_app.tasks.get(name))
        if job:
            return parameters_of(job)
        return self._published().get(name) or parameters_of(loaded(name))


class Arguments:
    """One job's arguments."""

    def __init__(self, job: JobRow, signatures: Signatures) -> None:
        self._job, self._parameters = job, signatures.of(job.name)

    @property
    def in_short(self) -> str:
        """As between the brackets of a call."""
        return self._as_call(IN_A_ROW)

    @property
    def listed(self) -> list[tuple[str, str]]:
        """Each one's name and value. It is empty if the producer gave only a text."""
        if self._job.description is not None:
            return []
        return [(name, as_json(value, ON_A_PAGE, 2)) for name, value in self._values(ON_A_PAGE)]

    @property
    def in_full(self) -> str:
        return self._as_call(ON_A_PAGE)

    def hide_in(self, text: str | None, longest: int = ON_A_PAGE) -> str:
        """An error or a traceback without secrets, which it may quote from the arguments."""
        if not text:
            return ""
        text = text[: longest + IN_A_ROW]  # so that none is cut in two before it is found
        for secret in self._secrets:
            text = text.replace(secret, MASK)
        return shortened(masking.masked_text(text), longest)

    def is_found_by(self, wanted: str) -> bool:
        """Only what could be shown is searched, or a secret could be guessed letter by letter."""
        job = self._job
        names = (job.name, job.id, job.run, job.failure_id or "", job.exception or "")
        if any(wanted.casefold() in name.casefold() for name in names):
            return True
        return wanted.casefold() in f"{self.in_full}\n{self.hide_in(job.error)}".casefold()

    @cached_property
    def _secrets(self) -> list[str]:
        """The longest first, as one may be part of another."""
        named = [self._by_name, self._job.description]
        named += [{name: self._text[at].strip("'\"")} for name, at in self._described]
        found = set(masking.secrets_in(cut(named, ON_A_PAGE)))
        return sorted(found, key=len, reverse=True)[:MOST_ECHOES]

    @cached_property
    def _names(self) -> Sequence[str]:
        """Those of the positional arguments, as far as they are known.

        A call that leaves a required parameter unfilled may be shifted, as by a decorator that
        supplies the first. Then any of its arguments may be the secret.
        """
        names, count = self._parameters.names, len(self._job.args) or len(self._positions)
        keywords = {*self._job.kwargs, *_KEYWORD.findall(self._text)}
        secret = next(filter(masking.is_secret, names), None)
        if secret and not keywords.issuperset(names[count : self._parameters.required]):
            return [f"{place} (may be {secret})" for place in range(count)]
        return names

    @cached_property
    def _by_name(self) -> dict[str, Any]:
        numbers = map(str, range(len(self._names), len(self._job.args)))
        positional = zip([*self._names, *numbers], self._job.args[:ON_A_PAGE], strict=False)
        return dict(positional) | self._job.kwargs

    @cached_property
    def _text(self) -> str:
        """The producer's description of the call, with a margin as in `hide_in`."""
        return (self._job.description or "")[: ON_A_PAGE + IN_A_ROW]

    @cached_property
    def _positions(self) -> list[slice]:
        """Where the description has those positional arguments that can have a name."""
        spans = islice(masking.by_position(self._text), len(self._parameters.names))
        found = (slice(start, end) for start, end in spans if end > start)
        return [at for at in found if not re.match(r"\w+=", self._text[at])]

    @property
    def _described(self) -> list[tuple[str, slice]]:
        return list(zip(self._names, self._positions, strict=False))

    def _values(self, longest: int) -> list[tuple[str, Any]]:
        return list(masking.masked(cut(self._by_name, longest)).items())

    def _as_call(self, longest: int) -> str:
        if self._job.description is not None:
            text = self._text
            for name, at in reversed(self._described):
                if masking.is_secret(name):
                    text = text[: at.start] + MASK + text[at.stop :]
            return shortened(masking.masked_text(text[: longest + IN_A_ROW]), longest)
        parts = [
            f"{name}={as_json(value, longest)}"
            if name in self._job.kwargs
            else as_json(value, longest)
            for name, value in self._values(longest)
        ]
        return shortened(", ".join(parts), longest)


def cut(value: Any, longest: int) -> Any:
    """A JSON value's first characters, and a margin, so that a huge one costs no time to mask."""
    left = longest + IN_A_ROW

    def copy(part: Any, depth: int) -> Any:
        nonlocal left
        left -= 2
        if isinstance(part, str):
            kept = part[: max(left, IN_A_ROW)]
            left -= len(kept)
            return kept
        if not isinstance(part, dict | list):
            return part
        if depth > DEEPEST:
            return "…"
        if isinstance(part, list):
            return [copy(each, depth + 1) for each in takewhile(lambda _: left > 0, part)]
        entries = takewhile(lambda _: left > 0, part.items())
        return {copy(name, depth): copy(each, depth + 1) for name, each in entries}

    return copy(value, 0)


def as_json(value: Any, longest: int, indent: int | None = None) -> str:
    text = json.dumps(value, ensure_ascii=False, indent=indent, default=str)
    return shortened(text, longest)


def shortened(text: str, longest: int) -> str:
    return text if len(text) <= longest else f"{text[:longest]}…"

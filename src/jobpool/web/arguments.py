"""A job's arguments and errors as the dashboard shows them, and searches them: without secrets."""

import contextlib
import inspect
import json
import re
import sys
from functools import cached_property
from itertools import takewhile
from typing import Any

from jobpool.fleet import JobRow
from jobpool.queue.app import App
from jobpool.queue.signature import signature_of
from jobpool.web import masking
from jobpool.web.masking import MASK

IN_A_ROW, ON_A_PAGE = 300, 30_000  # characters
MOST_ECHOES = 50
DEEPEST = 30


class Parameters:
    """The names of jobs' positional parameters, where their code is loaded in this process."""

    def __init__(self, app: App) -> None:
        self._app, self._known = app, dict[str, list[str]]()

    def of(self, job: str) -> list[str]:
        if job not in self._known:
            self._known[job] = self._read(job)
        return self._known[job]

    def _find(self, name: str) -> Any:
        """A payload's name never causes an import."""
        module, _, attribute = name.rpartition(".")
        celery = sys.modules.get("celery")
        return (
            self._app.jobs.get(name)
            or (celery and celery.current_app.tasks.get(name))
            or getattr(sys.modules.get(module), "__dict__", {}).get(attribute)
        )

    def _read(self, name: str) -> list[str]:
        job = self._find(name)
        # Ours, Django's and Celery's each keep the function under a name of their own.
        functions = (getattr(job, held, None) for held in ("function", "func", "run"))
        with contextlib.suppress(TypeError, ValueError):
            function = next(filter(None, functions), job)
            found = signature_of(function, follow_wrapped=True).parameters.values()
            names = [each.name for each in found if each.kind < inspect.Parameter.VAR_POSITIONAL]
            return names[1:] if getattr(job, "takes_context", False) else names
        return []


class Arguments:
    """One job's arguments."""

    def __init__(self, job: JobRow, parameters: Parameters) -> None:
        self._job, self._names = job, parameters.of(job.name)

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
        named += [{name: text.strip("'\"")} for name, text in self._described]
        found = set(masking.secrets_in(cut(named, ON_A_PAGE)))
        return sorted(found, key=len, reverse=True)[:MOST_ECHOES]

    @cached_property
    def _by_name(self) -> dict[str, Any]:
        numbers = map(str, range(len(self._names), len(self._job.args)))
        positional = zip([*self._names, *numbers], self._job.args[:ON_A_PAGE], strict=False)
        return dict(positional) | self._job.kwargs

    @cached_property
    def _described(self) -> list[tuple[str, str]]:
        """The names and texts of the positional arguments in a producer's description."""
        text = (self._job.description or "")[:ON_A_PAGE]
        spans = zip(self._names, masking.by_position(text), strict=False)
        found = [(name, text[start:end]) for name, (start, end) in spans]
        return [(name, value) for name, value in found if not re.match(r"\w+=", value)]

    def _values(self, longest: int) -> list[tuple[str, Any]]:
        return list(masking.masked(cut(self._by_name, longest)).items())

    def _as_call(self, longest: int) -> str:
        if (text := self._job.description) is not None:
            for name, value in self._described:
                text = text.replace(value, MASK) if masking.is_secret(name) else text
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

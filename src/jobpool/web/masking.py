"""Hiding what looks like a secret, by the name that it goes under or by its own form."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from jobpool.config import redact

MASK = "***"
SHORTEST_ECHO = 4  # to hide shorter secrets wherever they occur would garble an error

_SECRET_NAME = re.compile(
    r"""(?ix) passw | passphrase | passcode | secret | token(?!s|iz) | credential | cookie
        | authorization | signature | (?:api|access|private|signing|encryption|license).?key
        | card.?n(?:um|o) | credit.?card | session.?(?:id|key)
        | (?<![a-z]) (?:pass|pwd|pw|auth|otp|totp|pin|cvv|cvc|ssn|iban|jwt|dsn|bearer) (?![a-z])"""
)
_SECRET_VALUE = re.compile(
    r"""(?x) -----BEGIN[A-Z ]{0,30}PRIVATE\ KEY (?s:.*?) (?:-----END[A-Z ]{0,40}-----|\Z)
        | \b(?:Bearer\ [\w.~+/=-]{6,} | Basic\ (?=\w{0,200}?[a-z\d][A-Z])[\w+/=]{12,})
        | (?<![\w-]) (?: eyJ[\w-]{8,}\.[\w.-]* | [sr]k_(?:live|test)_\w+ | whsec_\w+ | sk-[\w-]{16,}
            | gh[pousr]_\w{16,} | github_pat_\w+ | glpat-[\w-]+ | xox[a-z]-[\w-]+
            | A[KS]IA[A-Z0-9]{16} | AIza[\w-]{30,} )"""
)
# `name=`, `'name': `, `name: ` and `('name', `, as in a repr, JSON, a header or a query.
_LABEL = re.compile(r"""(?<![\w-])([\w-]{2,80})(?:\\?['"]?\s?(?:=>|[:=])|['"],)\s{0,3}""")
_STRING = r"""(?:'(?:\\.|[^'\\])*+(?:'|\\?\Z)|"(?:\\.|[^"\\])*+(?:"|\\?\Z))"""  # maybe cut short
_CUT_BY_RQ = re.compile(r".{75}\.\.\.(?=, |\)\Z)")
_PIECE = re.compile(rf"(?s){_STRING}|.")


def masked(value: Any) -> Any:
    """A copy of a JSON value without its secrets."""
    if isinstance(value, str):
        return masked_text(value)
    if not isinstance(value, dict | list | tuple):
        return value
    if isinstance(value, dict):
        return {
            masked_text(str(name)): MASK if is_secret(name) else masked(part)
            for name, part in value.items()
        }
    if _is_secret_pair(value):
        return [masked(value[0]), MASK]
    return [masked(part) for part in value]


def masked_text(text: str) -> str:
    """Text without its secrets: an error, or arguments as Celery and RQ print them."""
    text = _SECRET_VALUE.sub(MASK, redact(text) if "://" in text or "=" in text else text)
    parts, position = [], 0
    for start, end in _labelled_secrets(text):
        parts += [text[position:start], MASK]
        position = end
    return "".join([*parts, text[position:]])


def secrets_in(value: Any, *, hidden: bool = False) -> Iterator[str]:
    """What `masked` hides by name, so that an error that quotes it can be masked too."""
    if isinstance(value, dict):
        for name, part in value.items():
            yield from secrets_in(part, hidden=hidden or is_secret(name))
    elif isinstance(value, list | tuple):
        for place, part in enumerate(value):
            paired = place == 1 and _is_secret_pair(value)
            yield from secrets_in(part, hidden=hidden or paired)
    elif hidden and isinstance(value, str | int) and not isinstance(value, bool):
        if len(str(value)) >= SHORTEST_ECHO:
            yield from {str(value), repr(value).strip("'\"")}
    elif isinstance(value, str):
        found = (value[start:end].strip("'\"") for start, end in _labelled_secrets(value))
        yield from (secret for secret in found if len(secret) >= SHORTEST_ECHO)


@lru_cache(maxsize=1024)
def is_secret(name: object) -> bool:
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", str(name)[:200])
    return _SECRET_NAME.search(words) is not None


def _is_secret_pair(value: list[Any] | tuple[Any, ...]) -> bool:
    """As in a list of headers."""
    is_pair = len(value) == 2 and isinstance(value[0], str) and isinstance(value[1], str)
    return is_pair and re.fullmatch(r"[\w-]{2,40}", value[0]) is not None and is_secret(value[0])


def _labelled_secrets(text: str) -> Iterator[tuple[int, int]]:
    """Where each starts and ends."""
    position = 0
    while label := _LABEL.search(text, position):
        position = label.end()
        if is_secret(label[1]) and not label[1].endswith(("Error", "Exception")):
            is_prose = label[0].rstrip() == f"{label[1]}:"  # as a header is, spaces and all
            end = _end_of_value(text, position, "\n" if is_prose else ",;& \n")
            if end > position:
                yield position, end
            position = end


def _end_of_value(text: str, start: int, separators: str) -> int:
    """The first separator or closing bracket outside the value's own quotes and brackets."""
    depth = 0
    for piece in _PIECE.finditer(text, start):
        if piece[0] in ("(", "[", "{", "<"):
            depth += 1
        elif piece[0] in (")", "]", "}", ">"):
            depth -= 1
        if depth < 0 or (depth == 0 and piece[0] in tuple(separators)):
            return piece.start()
    return len(text)


def by_position(call: str) -> Iterator[tuple[int, int]]:
    """Where each argument starts and ends, in a call or a tuple that is written as text."""
    start = call.find("(") + 1
    while start:
        cut_by_rq = _CUT_BY_RQ.match(call, start)  # which leaves its quotes and brackets open
        end = cut_by_rq.end() if cut_by_rq else _end_of_value(call, start, ",")
        yield start, end
        start = end + 2 if call.startswith(", ", end) else 0

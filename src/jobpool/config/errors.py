"""The error for a bad config, and what its messages are made of."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

# Each repeat is bounded, or consumes what it scans, which keeps redaction linear.
_SECRET_PARAMETER = re.compile(r"(?i)([?&]\w{0,30}(?:pass|pwd|secret|token)\w{0,30}=)[^\s&]+")
_USER_ALONE = re.compile(r"(?<=://)[^\s:/]+@(?![^\s:/]*:(?!\d{1,5}\b))")
_USER_AND_REST = re.compile(
    r"""(://[^\s:/\[]*:)
        ( (?: (?!\d{1,5}\b) [^\n@]{0,200} @ )?  # what is not a port may run on over spaces
          \S* )""",
    re.VERBOSE,
)


def redact(text: str) -> str:
    """Hide the password of every URL in `text`, erring on the side of hiding too much."""

    def hide(match: re.Match[str]) -> str:
        _, at, host = match[2].rpartition("@")
        return f"{match[1]}***@{host}" if at else match[0]

    text = _SECRET_PARAMETER.sub(r"\1***", text)
    text = _USER_AND_REST.sub(hide, text)
    return _USER_ALONE.sub("***@", text)  # redis-cli reads redis://WORD@host as a password


class ConfigError(Exception):
    """A config that cannot be used. The message gives the place, the cause and the fix."""

    def __init__(self, message: str) -> None:
        super().__init__(redact(message))


@contextmanager
def located(place: str) -> Iterator[None]:
    """Put `place` in front of an error from code that sees only a value."""
    try:
        yield
    except ConfigError as error:
        raise ConfigError(f"{place}: {error}") from None


def quoted(text: str) -> str:
    """A user's text, short and printable enough for a message."""
    text = redact(text)  # first, as a URL that is cut short no longer looks like one
    return repr(text if len(text) <= 60 else text[:57] + "...")


def closest(word: str, choices: Iterable[str], likeness: float = 0.8) -> str | None:
    """The choice that `word` is probably a misspelling of."""
    import difflib

    by_lower = {choice.lower(): choice for choice in choices}
    matches = difflib.get_close_matches(word.lower(), by_lower, n=1, cutoff=likeness)
    return by_lower[matches[0]] if matches else None

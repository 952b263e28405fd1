"""The kinds of value that settings take, each read from text."""

import os
import re
from collections.abc import Callable
from typing import TypeVar
from urllib.parse import urlsplit

from jobpool.config.errors import ConfigError, quoted

T = TypeVar("T")

_OFF = {"", "none", "off", "no", "false", "never", "forever"}
_BOOLEANS = {"true": True, "yes": True, "on": True, "1": True}
_BOOLEANS |= {"false": False, "no": False, "off": False, "0": False}
_SECONDS = {
    unit: seconds
    for units, seconds in [
        ("ms", 0.001),
        ("s sec secs second seconds", 1),
        ("m min mins minute minutes", 60),
        ("h hr hrs hour hours", 3600),
        ("d day days", 86400),
        ("w week weeks", 7 * 86400),
    ]
    for unit in units.split()
}
_MAX_DAYS = 3650
_NUMBER = r"[0-9]{1,15}(?:\.[0-9]{1,15})?"
_MODULE = r"[\w-]+(?:\.[\w-]+)*"
_ATTRIBUTE = r":\w+(?:\.\w+)*"
_REDIS_SCHEMES = ("redis", "rediss", "unix", "redis+sentinel", "rediss+sentinel")


def _refuse(text: str, wanted: str) -> ConfigError:
    problem = f"{quoted(text)} is not valid" if text else "the value is missing"
    return ConfigError(f"{problem}; write {wanted}")


def optional(parse: Callable[[str], T]) -> Callable[[str], T | None]:
    return lambda text: None if text.lower() in _OFF else parse(text)


def boolean(text: str) -> bool:
    if text.lower() not in _BOOLEANS:
        raise _refuse(text, "true or false")
    return _BOOLEANS[text.lower()]


def beat(text: str) -> bool | str:
    if text.lower() in _BOOLEANS:
        return boolean(text)
    if not re.fullmatch(r"\w+([.:]\w+)*", text):
        raise _refuse(text, "true, false, or a scheduler such as django or module:Class")
    return text


def node_name(text: str) -> str:
    if not re.fullmatch(r"([\w.@-]|%[hnd])+", text):
        raise _refuse(text, "a name such as mail@%h, in which %h, %n and %d stand for the host")
    return text


def integer(low: int, high: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not re.fullmatch(r"[-+]?[0-9]{1,15}", text) or not low <= int(text) <= high:
            raise _refuse(text, f"a whole number from {low} to {high}")
        return int(text)

    return parse


def one_of(*choices: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if text.lower() not in choices:
            raise _refuse(text, " or ".join(choices))
        return text.lower()

    return parse


def duration(at_least: float) -> Callable[[str], float]:
    def parse(text: str) -> float:
        spelled = text + "s" if re.fullmatch(_NUMBER, text) else text
        # A capital M stays unread: it may mean months.
        part = rf"({_NUMBER}) *(?!M\b)([A-Za-z]+) *"
        parts = re.findall(part, spelled) if re.fullmatch(f"(?:{part})+", spelled) else []
        if not parts or any(unit.lower() not in _SECONDS for _, unit in parts):
            raise _refuse(text, "a duration such as 500ms, 30s, 5m, 1h30m or 7d")
        seconds = sum(float(number) * _SECONDS[unit.lower()] for number, unit in parts)
        if not at_least <= seconds <= _MAX_DAYS * 86400:
            raise _refuse(text, f"a duration from {at_least:g}s to {_MAX_DAYS}d")
        return seconds

    return parse


def size(text: str) -> int:
    if match := re.fullmatch(rf"({_NUMBER}) *(?:([kmgt])i?)?(b?)", text.lower()):
        number, prefix, suffix = match.groups("")
        amount = int(float(number) * (1 << 10 * ["", "k", "m", "g", "t"].index(prefix)))
        # Whoever writes a bare 800 does not mean bytes.
        if amount >= (1 if prefix or suffix else 1 << 20):
            return amount
    raise _refuse(text, "a size with its unit, such as 800MB or 1.5GB, or off")


def modules(text: str) -> tuple[str, ...]:
    names = tuple(name.strip() for name in text.split(","))
    for name in names:
        if not re.fullmatch(f"{_MODULE}(?:{_ATTRIBUTE})?", name) or name.endswith(".py"):
            raise _refuse(name, "a module as it is imported, such as jobs or shop.jobs:app")
    return names


def engine(text: str) -> str:
    if text.lower() in ("native", "rq", "django-rq", "celery"):
        return text.lower()
    if not re.fullmatch(_MODULE + _ATTRIBUTE, text):
        raise _refuse(text, "native, celery, rq, django-rq or module:function")
    return text


def namespace(text: str) -> str:
    if not text or not text.isprintable():
        raise _refuse(text, "a key prefix such as resque")
    return text


def directory(text: str) -> str:
    if not text or not text.isprintable():
        raise _refuse(text, "the path of a directory")
    return os.path.expanduser(text)


def address(text: str) -> tuple[str, int]:
    match = re.fullmatch(r"(?:(?:\[([\w:.%]+)\]|([\w.-]*)):)?([0-9]{1,5})", text)
    if not match or not 0 < int(match[3]) < 65536:
        raise _refuse(text, "a port or host:port, such as 9394, 0.0.0.0:9394 or [::1]:9394")
    return match[1] or match[2] or "127.0.0.1", int(match[3])


def redis_url(text: str) -> str:
    # No message repeats the text: in a malformed URL nothing can tell which part is the password.
    if re.fullmatch(r"embedded(:.+)?", text) and text.isprintable():
        return text
    scheme, separator, _ = text.partition("://")
    if not separator or scheme not in _REDIS_SCHEMES:
        starts = " or ".join(f"{known}://" for known in _REDIS_SCHEMES)
        problem = "not a Redis URL" if text else "the value is missing"
        raise ConfigError(f"{problem}; write embedded[:DIR], or a URL that starts with {starts}")
    if not _well_formed(text):
        raise ConfigError(
            "the URL is malformed; write redis://[user:password@]host[:port][/db], unix:///path or "
            "redis+sentinel://host:port,host:port/service[/db], "
            "and percent-encode any / ? # [ ] in a password"
        )
    return text


def _well_formed(text: str) -> bool:
    """Refuse what a client would misread in silence, as database 0 or as localhost."""
    scheme, _, rest = text.partition("://")
    match = re.fullmatch(r"(?:[^/?#\[\]]*@)?([^/?#@]*)([^?#]*)(?:\?[^#]*)?", rest)
    if not match or not text.isprintable():
        return False
    hosts, path = match.groups()
    if scheme == "unix":
        return not hosts and len(path) > 1
    sentinel = scheme.endswith("+sentinel")
    try:
        servers = [urlsplit(f"//{host}") for host in hosts.split(",")]
        reachable = all(server.hostname and server.port != 0 for server in servers)
    except ValueError:
        return False
    shape = r"/[^/@]+(/[0-9]*)?" if sentinel else r"(/[0-9]*)?"
    return reachable and (sentinel or len(servers) == 1) and bool(re.fullmatch(shape, path))

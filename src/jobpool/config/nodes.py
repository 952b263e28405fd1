"""A file's contents as text, lists and mappings that know their line.

Nothing is checked or expanded until it is asked for, so what a reader does not need, such as
another environment's variables, cannot fail it.
"""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass, field

from jobpool.config.errors import ConfigError, quoted

ERB_FIX = "ERB is not supported; write ${NAME} or ${NAME:-default} for an environment variable"
QUOTE_FIX = 'put quotes around a queue list that starts with * ! or [, as in "*": 2'
CURLY_FIX = "replace the curly quotes with straight quotes"
CURLY_QUOTES = tuple("\u201c\u201d\u201e\u2018\u2019")

_VARIABLE = re.compile(r"\$\$\{|\$\{(?:([A-Za-z_]\w*)(?::-((?:(?!\$\{)[^}])*))?\})?")


@dataclass
class Node:
    """A value of the file, with the place where it stands."""

    place: str  # "pool.yml, line 3", or the variable or flag that gave the value
    raw: str | None = None
    items: "list[Node] | None" = None
    pairs: "list[Entry] | None" = None
    merged: "list[Node]" = field(default_factory=list)  # from <<, weakest first
    blank: bool = False  # nothing, ~ or null
    tag: str | None = None
    anchored: bool = False

    @property
    def is_mapping(self) -> bool:
        return self.pairs is not None

    def error(self, message: str) -> ConfigError:
        return ConfigError(f"{self.place}: {message}")

    def text(self) -> str:
        """A scalar as it is spelled, with its variables expanded."""
        if self.tag:
            raise self.error(f"YAML reads {quoted(self.tag)} as a tag; {QUOTE_FIX}")
        if self.raw is None:
            found = "a mapping" if self.is_mapping else "a list"
            raise self.error(f"expected a single value, not {found}; if it is one, quote it")
        if "<%" in self.raw:
            raise self.error(ERB_FIX)
        if self.raw.startswith(CURLY_QUOTES):  # YAML would keep them as part of the name
            raise self.error(CURLY_FIX)
        return _VARIABLE.sub(self._expand, self.raw)

    def value(self) -> str:
        """As `text`, but null is empty. A key stays as it is spelled: a queue may be `null`."""
        return "" if self.blank else self.text()

    def entries(self, name: "Callable[[Node, Node], str | None] | None" = None) -> "Entries":
        """A mapping's entries, merged ones included, by `name(key, value)`; None skips one."""
        if self.pairs is None and not self.blank:
            if self.raw is not None:
                self.text()  # a tag or ERB is the better explanation
            raise self.error("expected lines of the form `name: value`, with a space after the :")
        own: Entries = {}
        for key, value in self.pairs or ():
            known_as = name(key, value) if name else key.raw or key.text()
            if known_as in own:
                first = own[known_as][0].place
                raise key.error(f"{quoted(known_as)} is given twice, first at {first}; keep one")
            if known_as is not None:
                own[known_as] = key, value
        inherited = {k: v for source in self.merged for k, v in source.entries(name).items()}
        return inherited | own

    def get(self, name: str) -> "Node | None":
        found = self.entries(lambda key, _: name if key.raw == name else None)
        return found[name][1] if found else None

    def _expand(self, match: re.Match[str]) -> str:
        name, default = match.groups()
        if match[0] == "$${":
            return "${"
        if name is None:
            raise self.error(
                "a variable is written ${NAME} or ${NAME:-default}, not nested; write $${ for a ${"
            )
        if default is not None:
            return os.environ.get(name) or default
        if name not in os.environ:
            raise self.error(f"{name} is not set; set that variable, or write ${{{name}:-default}}")
        return os.environ[name]


Entry = tuple[Node, Node]
Entries = dict[str, Entry]

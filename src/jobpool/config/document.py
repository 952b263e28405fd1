"""Turns a YAML file into nodes, within limits.

It builds on the parser's events, not on `yaml.safe_load`, which forgets lines, lets a duplicate
key win, and reads the queues `on` and `007` as True and 7.
"""

import re
from collections.abc import Iterator

import yaml

from jobpool.config.errors import ConfigError, quoted
from jobpool.config.nodes import CURLY_FIX, CURLY_QUOTES, ERB_FIX, QUOTE_FIX, Node

MAX_FILE_BYTES = 256 * 1024
MAX_DEPTH = 20
# With every alias written out:
MAX_VALUES = 20_000
MAX_CHARACTERS = 1_000_000

# libyaml is Ruby's parser too, and unlike PyYAML's own it allows a tab after a colon.
_LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_NULLS = ("", "~", "null", "Null", "NULL")
_TOO_DEEP = f"nested more than {MAX_DEPTH} levels deep; flatten it"
_FIXES = [  # for a syntax error, by what its line looks like
    (r"<%", ERB_FIX),
    (r"^ *\t", "indent with spaces, not tabs"),
    (r"^\s*[*!\[]", QUOTE_FIX),
    (r"[{\[].*\$\{", "put quotes around a ${VARIABLE} that stands inside { } or [ ]"),
    (f"^[^#]*[{''.join(CURLY_QUOTES)}]", CURLY_FIX),
    (r"^[^#]*\xa0", "replace the non-breaking space with a plain one"),
    (r"^```", "remove this Markdown fence"),
    (r"^\s*[^-#\s](?!.*:(\s|$))", "write `name: value`, with a space after the colon"),
]


def read(path: str) -> Node:
    """`path` is as typed, so that a URL given by mistake still has its password hidden."""
    try:
        with open(path, "rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"{path}: cannot read the config file: {error.strerror}") from None
    if len(data) > MAX_FILE_BYTES:
        raise ConfigError(f"{path}: a config file holds at most {MAX_FILE_BYTES // 1024} KiB")
    try:
        return _Builder(path, yaml.parse(data, _LOADER)).document()
    except yaml.reader.ReaderError as error:
        line = data.count(b"\n", 0, error.position) + 1
        raise ConfigError(
            f"{path}, line {line}: {error.reason}; save the file as plain UTF-8 text"
        ) from None
    except yaml.MarkedYAMLError as error:
        raise _explain(error, path, data) from None


def _explain(error: yaml.MarkedYAMLError, path: str, data: bytes) -> ConfigError:
    """Word a syntax error without the parser's excerpt, which could hold a password."""
    lines = [line.decode("utf-8-sig", "replace")[:200] for line in data.splitlines()]
    noticed = error.problem_mark.line if error.problem_mark else 0
    begun = error.context_mark.line if error.context_mark else noticed
    if "nesting" in (error.problem or ""):  # libyaml looks ahead, and may meet its own limit first
        return ConfigError(f"{path}, line {noticed + 1}: {_TOO_DEEP}")
    # The parser often notices a slip only on the next line.
    suspects = [n for n in (noticed, begun, noticed - 1) if 0 <= n < len(lines)]
    number, fix = next(
        ((n, fix) for looks, fix in _FIXES for n in suspects if re.search(looks, lines[n])),
        (
            begun if "quoted" in (error.context or "") else noticed,
            "check the indentation, quotes and brackets",
        ),
    )
    return ConfigError(f"{path}, line {number + 1}: not valid YAML ({error.problem}); {fix}")


class _Builder:
    """Turns YAML's events into Nodes."""

    def __init__(self, path: str, events: Iterator[yaml.Event]) -> None:
        self.path = path
        self.events = events
        self.anchors: dict[str | None, Node] = {}
        self.values = self.characters = 0

    def document(self) -> Node:
        roots = (self.build(e, 1) for e in self.events if isinstance(e, yaml.NodeEvent))
        filled = (root for root in roots if not root.blank)
        first = next(filled, Node(self.path, blank=True))
        if second := next(filled, None):
            raise second.error("a second YAML document starts here; remove the --- above it")
        return first

    def build(self, event: yaml.NodeEvent, depth: int) -> Node:
        assert event.start_mark
        node = Node(f"{self.path}, line {event.start_mark.line + 1}")
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self.anchors:
                alias = quoted(f"*{event.anchor}")
                raise node.error(f"{alias} names no &anchor above it; define one, or {QUOTE_FIX}")
            self.count_alias(self.anchors[event.anchor], depth, node)
            return self.anchors[event.anchor]

        tag = getattr(event, "tag", None)
        node.tag = tag if tag and not tag.startswith("tag:yaml.org,") else None
        if isinstance(event, yaml.ScalarEvent):
            node.raw = event.value
            node.blank = event.value in _NULLS and not event.style and not node.tag
        self.count(node, depth, node)
        if isinstance(event, yaml.SequenceStartEvent):
            node.items = list(self.children(depth))
        elif isinstance(event, yaml.MappingStartEvent):
            self.fill(node, self.children(depth))
        if event.anchor:  # only now, so that nothing can contain itself
            node.anchored = True
            self.anchors[event.anchor] = node
        return node

    def children(self, depth: int) -> Iterator[Node]:
        while isinstance(event := next(self.events), yaml.NodeEvent):
            yield self.build(event, depth + 1)

    def fill(self, mapping: Node, children: Iterator[Node]) -> None:
        mapping.pairs = []
        for key, value in zip(children, children, strict=True):
            if key.raw == "<<":
                mapping.merged += [value] if value.items is None else reversed(value.items)
            else:
                mapping.pairs.append((key, value))

    def count_alias(self, node: Node, depth: int, alias: Node) -> None:
        self.count(node, depth, alias)
        pairs = (child for pair in node.pairs or () for child in pair)
        for child in (*(node.items or ()), *node.merged, *pairs):
            self.count_alias(child, depth + 1, alias)

    def count(self, node: Node, depth: int, blamed: Node) -> None:
        self.values += 1
        self.characters += len(node.raw or "")
        if depth > MAX_DEPTH:
            raise blamed.error(_TOO_DEEP)
        if self.values > MAX_VALUES or self.characters > MAX_CHARACTERS:
            raise blamed.error(
                f"with its aliases written out, a config holds at most {MAX_VALUES:,} values "
                f"and {MAX_CHARACTERS:,} characters"
            )

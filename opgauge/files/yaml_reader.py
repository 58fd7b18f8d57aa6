"""Plain data from libyaml's events. The libraries' own loaders take seconds and hundreds of
megabytes for a megabyte of text, and let aliases expand without limit."""

import re
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import yaml

from opgauge.base import limits

# YAML would read the commit 1234e56 and the driver 580.10 as numbers, and lose their digits.
_TEXT_FIELDS = frozenset({"device", "driver", "id", "name", "reason", "flags", "labels", "tags"})
_MERGE = "<<"
_CHARS_PER_VALUE = 16
_STANDARD = "tag:yaml.org,2002:"
_TEXT_TAGS = ("!", f"{_STANDARD}str")
_TAGS = {None, *_TEXT_TAGS} | {
    _STANDARD + t for t in ("null", "bool", "int", "float", "seq", "map")
}

_NULLS = {"", "~", "null", "Null", "NULL"}
# YAML 1.2, in which 1e-6 is a number and `no` is a word.
_SCALARS: dict[re.Pattern[str], Callable[[str], object]] = {
    re.compile(r"[-+]?[0-9]++(_[0-9]+)*+"): int,
    re.compile(r"[-+]?0(x[0-9a-fA-F]{1,64}|o[0-7]{1,64}|b[01]{1,64})"): partial(int, base=0),
    re.compile(r"[-+]?(\.[0-9]+|[0-9]++(_[0-9]+)*+(\.[0-9]*)?)([eE][-+]?[0-9]+)?"): float,
    re.compile(r"[-+]?\.(inf|Inf|INF|nan|NaN|NAN)"): lambda text: float(text.replace(".", "")),
    re.compile(r"true|True|TRUE|false|False|FALSE"): lambda text: text[0] in "tT",
}


def parse_yaml(text: str) -> Any:
    """Raises `yaml.YAMLError`."""
    return _Reader(text).document()


class _Reader:
    def __init__(self, text: str) -> None:
        self._next: Callable[[], Any] = yaml.CBaseLoader(text).get_event
        self._anchors: dict[str, tuple[Any, int]] = {}
        self._typed = lru_cache(maxsize=1024)(_typed)
        self._values = 0
        self._most_values = limits.ALIASED_VALUES + len(text)

    def document(self) -> Any:
        documents = []
        while not isinstance(event := self._next(), yaml.StreamEndEvent):
            if isinstance(event, yaml.NodeEvent) and (value := self._value(event)) is not None:
                documents.append(value)
                if len(documents) > 1:
                    raise _fault("found a second document; a file holds one", event)
        return documents[0] if documents else {}

    def _value(self, event: Any, as_text: bool = False) -> Any:
        """An anchor keeps a scalar as its event, since each use decides whether it is text."""
        if type(event) is yaml.AliasEvent:
            node = self._aliased(event)
        else:
            before, node = self._values, event
            self._values += 1
            if event.tag not in _TAGS:
                raise _fault(f"found the tag {event.tag}; only plain data is read", event)
            if type(event) is yaml.ScalarEvent:
                self._values += len(event.value) // _CHARS_PER_VALUE
            elif type(event) is yaml.SequenceStartEvent:
                node = self._sequence(as_text)
            else:
                node = self._mapping(as_text)
            if event.anchor:
                self._anchors[event.anchor] = (node, self._values - before)
        if type(node) is not yaml.ScalarEvent:
            return node
        if node.tag in _TEXT_TAGS or (node.style and not node.tag):
            return node.value
        if node.value in _NULLS:
            return None
        return node.value if as_text else self._typed(node.value)

    def _aliased(self, alias: Any) -> Any:
        if alias.anchor not in self._anchors:
            raise _fault(f"*{alias.anchor} names nothing that is complete before it", alias)
        node, values = self._anchors[alias.anchor]
        self._values += values
        if self._values > self._most_values:
            problem = f"its aliases expand past the limit of {limits.ALIASED_VALUES} values"
            raise _fault(problem, alias)
        return node

    def _sequence(self, as_text: bool) -> list[Any]:
        items = []
        while type(event := self._next()) is not yaml.SequenceEndEvent:
            items.append(self._value(event, as_text))
        return items

    def _mapping(self, as_text: bool) -> dict[str, Any]:
        own: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        while type(event := self._next()) is not yaml.MappingEndEvent:
            name = self._value(event, as_text=True)
            if not isinstance(name, str):
                raise _fault("a key must be a plain name", event)
            if name in own:
                raise _fault(f"found duplicate key {name!r}", event)
            own[name] = self._value(self._next(), as_text or name in _TEXT_FIELDS)
            if name == _MERGE:
                merged = _merged(own[name], event)
        own.pop(_MERGE, None)
        return merged | own if merged else own


def _merged(sources: object, key: Any) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for source in sources if isinstance(sources, list) else [sources]:
        if not isinstance(source, dict):
            raise _fault(f"{_MERGE} merges mappings only", key)
        fields |= {name: value for name, value in source.items() if name not in fields}
    return fields


def _typed(text: str) -> object:
    for pattern, convert in _SCALARS.items():
        if pattern.fullmatch(text):
            return convert(text)
    return text


def _fault(problem: str, event: Any) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=event.start_mark)

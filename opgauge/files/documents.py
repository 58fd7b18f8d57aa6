"""A JSON, TOML or YAML file as plain data."""

import gc
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import rapidjson
import rtoml
import yaml

from opgauge.base import limits
from opgauge.base.errors import BadInput
from opgauge.files import toml_size
from opgauge.files.yaml_reader import parse_yaml

_LONGEST_QUOTE = 60
_TOO_DEEP = f"is nested deeper than the limit of {limits.NESTING}"
_KINDS = {
    "a manifest": ({"variant"}, "run it with --kernel and a --suite"),
    "an op file": ({"axes", "reference"}, "run it with --op and a --shape"),
    "a job file": ({"cases", "suite"}, "run it with opgauge run FILE"),
}


class BadFile(BadInput):
    """Bad input that says which file holds it."""

    def __init__(self, path: Path, error: BadInput) -> None:
        super().__init__(error.message, error.field)
        self.args = ("\n".join(f"{path}: {line}" for line in str(error).splitlines()),)


@contextmanager
def blaming(path: Path) -> Iterator[None]:
    """Names the file in an error from the block, unless a file that it refers to is named."""
    try:
        yield
    except BadFile:
        raise
    except BadInput as error:
        raise BadFile(path, error) from None


def check_size(path: Path, limit: int, field: str = "") -> None:
    name = f"{path} " if field else ""
    try:
        size = path.stat().st_size
        path.open("rb").close()
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", error)
        raise BadInput(f"{name}cannot be read: {cause}", field) from None
    if size > limit:
        raise BadInput(f"{name}holds {size} bytes; the limit is {limit}", field)


def parser_for(path: Path) -> Callable[[str], Any]:
    if path.suffix.lower() not in _PARSERS:
        raise BadFile(path, BadInput(f"the name must end in one of {', '.join(_PARSERS)}"))
    return _PARSERS[path.suffix.lower()]


def read_document(path: Path) -> dict[str, Any]:
    parse = parser_for(path)
    with blaming(path):
        check_size(path, limits.BODY_BYTES)
        try:
            return parse_document(path.read_text(encoding="utf-8-sig"), parse)
        except UnicodeDecodeError:
            raise BadInput("is not UTF-8 text; save it as UTF-8") from None


def read_as(path: Path, wanted: str) -> dict[str, Any]:
    """`wanted` is one of `_KINDS`. A file of another kind would get an error for every field."""
    document = read_document(path)
    found = [kind for kind, (keys, _) in _KINDS.items() if document.keys() & keys]
    if found and wanted not in found:
        raise BadFile(path, BadInput(f"is {found[0]}, not {wanted}; {_KINDS[found[0]][1]}"))
    return document


def parse_document(text: str, parse: Callable[[str], Any]) -> dict[str, Any]:
    try:
        with _no_collection():
            document = parse(text)
    except RecursionError:
        raise BadInput(_TOO_DEEP) from None
    except ValueError as error:
        raise BadInput(str(error)) from None
    if not isinstance(document, dict):
        raise BadInput("must hold named fields at its top level")
    _check_nesting(document)
    return document


@contextmanager
def _no_collection() -> Iterator[None]:
    """A parser makes no garbage, and the collector would walk its lists again and again."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _check_nesting(document: dict[str, Any]) -> None:
    level: list[Any] = [document]
    for _ in range(limits.NESTING):
        level = [
            inner
            for outer in level
            for inner in (outer.values() if type(outer) is dict else outer)
            if type(inner) in (dict, list)
        ]
    if level:
        raise BadInput(_TOO_DEEP)


class _JsonDecoder(rapidjson.Decoder):
    def start_object(self) -> list[tuple[str, Any]]:
        return []

    def end_object(self, pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        fields: dict[str, Any] = {}
        for name, value in pairs:
            if name in fields:
                raise BadInput(f"found duplicate key {name!r}")
            fields[name] = value
        return fields


def parse_json(text: str) -> Any:
    """Comments and trailing commas are passed over."""
    try:
        return _JsonDecoder(parse_mode=rapidjson.PM_COMMENTS | rapidjson.PM_TRAILING_COMMAS)(text)
    except ValueError as error:
        if not (found := re.fullmatch(r"Parse error at offset (\d+): (.*?)\.?", str(error))):
            raise
        cause = found[2].replace("a name for object member", "a name in double quotes")
        raise _fault_at_byte(text, int(found[1]), cause) from None


def parse_toml(text: str) -> Any:
    toml_size.require_small(text)
    # The standard library's parser needs gigabytes for a key of 30,000 dotted parts.
    try:
        return rtoml.loads(text)
    except rtoml.TomlParsingError as error:
        if not (found := re.fullmatch(r"(.*) at line (\d+) column (\d+)", str(error), re.DOTALL)):
            raise
        raise _fault(text, int(found[2]), int(found[3]), found[1]) from None


def _parse_yaml(text: str) -> Any:
    try:
        return parse_yaml(text)
    except yaml.MarkedYAMLError as error:
        mark: Any = error.problem_mark
        cause = ", ".join(filter(None, (error.context, error.problem)))
        raise _fault(text, mark.line + 1, mark.column + 1, cause) from None
    except yaml.reader.ReaderError as error:
        raise _fault_at_byte(text, error.position, error.reason) from None


def _fault_at_byte(text: str, offset: int, cause: str) -> BadInput:
    before = text.encode()[:offset].decode(errors="ignore")
    return _fault(text, before.count("\n") + 1, len(before) - before.rfind("\n"), cause)


def _fault(text: str, line: int, column: int, cause: str) -> BadInput:
    """What a parser chokes on is often invisible, and may lie a line before where it stops."""
    previous, own, *_ = [*["", *text.split("\n", line)][line - 1 :], "", ""]
    message = f"line {line}, column {column}: {cause[:1].lower()}{cause[1:]}"
    start = max(column - _LONGEST_QUOTE // 2, 0) if len(own) > _LONGEST_QUOTE else 0
    if own.strip():
        message += f", in {own[start : start + _LONGEST_QUOTE]!r}"
    if "\N{NO-BREAK SPACE}" in previous + own:
        message += "; replace the no-break space with a plain one"
    elif own[column - 1 : column] == "\t":
        message += "; indent with spaces, not tabs"
    return BadInput(message)


_PARSERS: dict[str, Callable[[str], Any]] = {
    ".json": parse_json,
    ".toml": parse_toml,
    ".yaml": _parse_yaml,
    ".yml": _parse_yaml,
}


def tables(value: object) -> Iterator[tuple[int, dict[str, Any]]]:
    """The mappings in a list that is not validated yet. Validation reports whatever else it is."""
    if isinstance(value, list):
        yield from ((index, item) for index, item in enumerate(value) if isinstance(item, dict))

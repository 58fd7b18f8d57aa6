"""A JSON, TOML or YAML file as plain data."""

import json
import re
import tomllib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from opgauge.base import limits
from opgauge.base.errors import BadInput

# YAML would read the commit 1234e56 and the driver 580.10 as numbers, and lose their digits.
_TEXT_FIELDS = frozenset({"device", "driver", "id", "name", "reason"})
_TEXT_COLLECTIONS = frozenset({"flags", "labels", "tags"})
_LONGEST_QUOTE = 60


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


def parse_document(text: str, parse: Callable[[str], Any]) -> dict[str, Any]:
    try:
        document = parse(text)
    except RecursionError:
        raise BadInput("is nested too deeply") from None
    except json.JSONDecodeError as error:
        raise BadInput(_json_fault(error)) from None
    except MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        cause = ", ".join(filter(None, (error.context, error.problem)))
        place = f"line {mark.line + 1}, column {mark.column + 1}"
        raise BadInput(f"{place}: {cause}{_quoted(text, mark.line)}") from None
    except tomllib.TOMLDecodeError as error:
        line = re.search(r"at line (\d+)", str(error))
        raise BadInput(f"{error}{_quoted(text, int(line[1]) - 1) if line else ''}") from None
    except (YAMLError, ValueError) as error:
        raise BadInput(str(error)) from None
    if not isinstance(document, dict):
        raise BadInput("must hold named fields at its top level")
    return document


def _quoted(text: str, line: int) -> str:
    """What a parser chokes on is often invisible, and may lie a line before where it stops."""
    lines = text.split("\n")[max(line - 1, 0) : line + 1]
    shown = f", in {lines[-1][:_LONGEST_QUOTE]!r}" if lines and lines[-1] else ""
    has_no_break_space = any("\N{NO-BREAK SPACE}" in each for each in lines)
    return shown + ("; replace the no-break space with a plain one" if has_no_break_space else "")


def _json_fault(error: json.JSONDecodeError) -> str:
    if not error.doc.strip():
        return "is empty"
    found = error.doc[error.pos : error.pos + 20].partition("\n")[0]
    cause = f"{error.msg}, found {found!r}" if found else error.msg
    if found.startswith(("//", "/*", "#")):
        cause = "JSON has no comments; TOML and YAML do"
    elif found.startswith(("}", "]")) and error.doc[: error.pos].rstrip().endswith(","):
        cause = "JSON allows no trailing comma"
    return f"line {error.lineno}, column {error.colno}: {cause}"


def _without_duplicates(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for name, value in pairs:
        if name in fields:
            raise ValueError(f"found duplicate key {name!r}")
        fields[name] = value
    return fields


def _parse_json(text: str) -> Any:
    return json.loads(text, object_pairs_hook=_without_duplicates)


def _parse_yaml(text: str) -> Any:
    yaml = YAML(typ="safe", pure=True)
    root = yaml.compose(text)
    if root is None:
        return {}
    sizes: dict[Node, int] = {}
    if _expanded_size(root, sizes) > limits.BODY_BYTES // 8:
        raise ValueError("its aliases expand to more values than a job may hold")
    for node in sizes:
        if isinstance(node, MappingNode):
            _keep_text(node)
    return yaml.constructor.construct_document(root)


def _values(node: Node) -> list[Node]:
    if isinstance(node, MappingNode):
        return [value for _, value in node.value]
    return list(node.value) if isinstance(node, SequenceNode) else []


def _expanded_size(node: Node, sizes: dict[Node, int]) -> int:
    if node not in sizes:
        sizes[node] = 1 + sum(_expanded_size(value, sizes) for value in _values(node))
    return sizes[node]


def _keep_text(mapping: MappingNode) -> None:
    for key, value in mapping.value:
        if not isinstance(key, ScalarNode):
            raise ValueError(f"line {key.start_mark.line + 1}: a key must be a plain name")
        texts = [value] if key.value in _TEXT_FIELDS else []
        for node in _values(value) if key.value in _TEXT_COLLECTIONS else texts:
            if isinstance(node, ScalarNode) and not str(node.tag).endswith(":null"):
                node.tag = "tag:yaml.org,2002:str"


_PARSERS: dict[str, Callable[[str], Any]] = {
    ".json": _parse_json,
    ".toml": tomllib.loads,
    ".yaml": _parse_yaml,
    ".yml": _parse_yaml,
}


def tables(value: object) -> Iterator[tuple[int, dict[str, Any]]]:
    """The mappings in a list that is not validated yet. Validation reports whatever else it is."""
    if isinstance(value, list):
        yield from ((index, item) for index, item in enumerate(value) if isinstance(item, dict))

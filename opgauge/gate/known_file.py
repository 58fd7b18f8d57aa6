"""The file of known failures that users keep in their repository."""

import io
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import tomlkit
from ruamel.yaml import YAML

from opgauge.base.validation import validate
from opgauge.files.documents import blaming, read_document
from opgauge.gate.known import KnownFailure, KnownFailures


def load_known_failures(path: Path) -> list[KnownFailure]:
    with blaming(path):
        return validate(KnownFailures, read_document(path)).failure or []


def with_entries_added(path: Path, entries: Sequence[KnownFailure]) -> str:
    """The file's text with more entries. What people wrote in it stays, comments too."""
    text = path.read_text(encoding="utf-8-sig") if path.exists() else ""
    fields = [entry.model_dump(exclude_none=True) for entry in dict.fromkeys(entries)]
    add = {".toml": _add_to_toml, ".json": _add_to_json}.get(path.suffix.lower(), _add_to_yaml)
    return add(text, fields)


def _add_to_toml(text: str, entries: list[dict[str, Any]]) -> str:
    document = tomlkit.parse(text and text.rstrip() + "\n")
    listed = document.setdefault("failure", tomlkit.aot())
    for entry in entries:
        listed.append(entry)
    return tomlkit.dumps(document)


def _add_to_json(text: str, entries: list[dict[str, Any]]) -> str:
    document = json.loads(text or "{}")
    _extend(document, entries)
    return json.dumps(document, indent=2) + "\n"


def _add_to_yaml(text: str, entries: list[dict[str, Any]]) -> str:
    yaml, written = YAML(), io.StringIO()
    yaml.preserve_quotes = True
    document = yaml.load(text)
    if document is None:
        # A file of comments alone has no document to carry them.
        document = {}
        written.write(text.rstrip() + "\n" if text else "")
    _extend(document, entries)
    yaml.dump(document, written)
    return written.getvalue()


def _extend(document: dict[str, Any], entries: list[dict[str, Any]]) -> None:
    document["failure"] = document.get("failure") or []
    document["failure"].extend(entries)

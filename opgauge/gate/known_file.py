"""The file of known failures that users keep in their repository. The libraries that edit it are
imported late, since few runs write it."""

import io
import json
import re
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from opgauge.base.validation import validate
from opgauge.files.documents import blaming, read_document
from opgauge.gate.known import KnownFailure, KnownFailures
from opgauge.gate.repeats import FAILURES
from opgauge.wire.report import Report

# The one group is a token that is no comment.
_JSON_TOKEN = re.compile(r'//[^\n]*|/\*.*?\*/|("(?:\\.|[^"\\])*"|\w+|\S)', re.DOTALL)


def load_known_failures(path: Path) -> list[KnownFailure]:
    with blaming(path):
        return validate(KnownFailures, read_document(path)).failure or []


def entries_for(report: Report, listed: Sequence[KnownFailure]) -> list[KnownFailure]:
    """Those that would accept the report's failures and lost coverage, and are not yet listed."""
    failures = [
        KnownFailure.of(result)
        for result in report.results
        if result.verdict in FAILURES or result.standing in ("now_unsupported", "known_failure")
        if not any(entry.excuses(result) for entry in listed)
    ]
    gaps = [
        KnownFailure.of_missing(missing, case)
        for missing in report.gate.missing
        for case in missing.cases
        if not any(entry.accepts_missing(case, missing) for entry in listed)
    ]
    return failures + list({entry.model_dump_json(): entry for entry in gaps}.values())


def with_entries_added(path: Path, entries: Sequence[KnownFailure]) -> str:
    """The file's text with more entries. What people wrote in it stays, comments too."""
    text = path.read_text(encoding="utf-8-sig") if path.exists() else ""
    fields = [entry.model_dump(mode="json", exclude_none=True) for entry in dict.fromkeys(entries)]
    add = {".toml": _add_to_toml, ".json": _add_to_json}.get(path.suffix.lower(), _add_to_yaml)
    return add(text, fields)


def _add_to_toml(text: str, entries: list[dict[str, Any]]) -> str:
    import tomlkit
    from tomlkit.items import AoT

    document = tomlkit.parse(text and text.rstrip() + "\n")
    listed = document.setdefault("failure", tomlkit.aot())
    for entry in entries:
        if problems := entry.get("problems"):
            # One to a line; left alone, each would become a section of its own.
            entry["problems"] = lines = tomlkit.array().multiline(isinstance(listed, AoT))
            for problem in problems:
                lines.append(line := tomlkit.inline_table())
                line.update(problem)
        listed.append(entry)
    return tomlkit.dumps(document)


def _add_to_json(text: str, entries: list[dict[str, Any]]) -> str:
    """As text, since a JSON library would drop comments. `failure` is the file's only field."""
    text = text or "{}\n"
    if not entries:
        return text
    new = ",\n".join(textwrap.indent(json.dumps(entry, indent=2), "    ") for entry in entries)
    *tokens, _ = (token for token in _JSON_TOKEN.finditer(text) if token[1])
    last = tokens.pop(-2 if tokens[-1][1] == "," else -1)
    if last[1] == "{":
        return f'{text[: last.end()]}\n  "failure": [\n{new}\n  ]\n{text[last.end() :]}'
    if last[1] == "null":
        return f"{text[: last.start()]}[\n{new}\n  ]{text[last.end() :]}"
    before = next(token for token in reversed(tokens) if token.end() <= last.start())
    comma = "" if before[1] in "[," else ","
    comments = text[before.end() : last.start()].rstrip()
    return f"{text[: before.end()]}{comma}{comments}\n{new}\n  {text[last.start() :]}"


def _add_to_yaml(text: str, entries: list[dict[str, Any]]) -> str:
    from ruamel.yaml import YAML

    yaml, written = YAML(), io.StringIO()
    yaml.preserve_quotes = True
    document = yaml.load(text)
    if document is None:
        # A file of comments alone has no document to carry them.
        document = {}
        written.write(text.rstrip() + "\n" if text else "")
    document["failure"] = document.get("failure") or []
    document["failure"].extend(entries)
    yaml.dump(document, written)
    return written.getvalue()

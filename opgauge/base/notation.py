"""The NAME=VALUE notation that flags and forms share."""

import json
from collections.abc import Iterable
from typing import Any

from opgauge.base import limits
from opgauge.base.errors import BadInput


def pairs(texts: Iterable[str] | None, flag: str) -> dict[str, str]:
    found: dict[str, str] = {}
    for text in texts or ():
        name, equals, value = (part.strip() for part in text.partition("="))
        if not equals or not name:
            raise BadInput(f"{text!r} is not of the form NAME=VALUE", flag)
        if found.setdefault(name, value) != value:
            raise BadInput(f"{name} is given twice", flag)
        if len(found) > limits.NAMES_PER_TABLE:
            raise BadInput(f"the limit is {limits.NAMES_PER_TABLE} names", flag)
    return found


def case_fields(assignments: Iterable[str] | None, flag: str = "--set") -> dict[str, Any]:
    """`--set tolerance.atol=1e-3`: a value is JSON, or else a bare word."""
    fields: dict[str, Any] = {}
    for path, text in pairs(assignments, flag).items():
        *parents, name = path.split(".")
        if len(parents) >= limits.NESTING:
            raise BadInput(f"{path} is nested deeper than the limit of {limits.NESTING}", flag)
        table = fields
        for parent in parents:
            table = table.setdefault(parent, {})
            if not isinstance(table, dict):
                raise BadInput(f"{parent} is given twice", flag)
        try:
            table[name] = json.loads(text)
        except (ValueError, RecursionError):
            table[name] = text
    return fields

"""Options that several commands share, and the small notations in them."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from opgauge.errors import BadInput


def option(panel: str, text: str, *names: str, metavar: str | None = None, **more: Any) -> Any:
    return Option(*names, help=text, metavar=metavar, rich_help_panel=panel, **more)


Server = Annotated[
    str | None,
    option("Service", "Left out, the embedded store.", metavar="URL", envvar="OPGAUGE_SERVER"),
]
Token = Annotated[
    str | None,
    option(
        "Service",
        "For a service that needs one.",
        "--token",
        metavar="SECRET",
        envvar="OPGAUGE_TOKEN",
    ),
]

Backend = Annotated[str | None, option("Devices", "opencl, vulkan or hip.", metavar="NAME")]
DeviceName = Annotated[str | None, option("Devices", "A part of its name.", metavar="NAME")]
DeviceId = Annotated[str | None, option("Devices", "As `opgauge devices` prints it.", metavar="ID")]

Op = Annotated[str | None, option("Cases", "The op, such as layernorm.", metavar="NAME")]
Fields = Annotated[
    list[str] | None,
    option("Cases", "Another field of the case, such as rms=true.", "--set", metavar="K=V"),
]

KnownFailures = Annotated[
    Path | None, option("Gate", "Failures that do not fail the gate.", metavar="FILE")
]
Threshold = Annotated[
    float | None,
    option(
        "Gate",
        "The smallest slowdown that counts. Left out, 2.5 on a GPU and 20 on a CPU.",
        metavar="PERCENT",
    ),
]

Json = Annotated[bool, option("Output", "Print only JSON.", "--json")]
JunitFile = Annotated[Path | None, option("Output", "Write JUnit XML.", metavar="FILE")]
MarkdownFile = Annotated[Path | None, option("Output", "Write Markdown.", metavar="FILE")]
CsvFile = Annotated[Path | None, option("Output", "Write CSV.", metavar="FILE")]


def given(**fields: object) -> dict[str, Any]:
    """The fields whose flag was used."""
    return {name: value for name, value in fields.items() if value is not None}


def listed(texts: Iterable[str]) -> list[str]:
    """A flag may be repeated, or take several values with commas."""
    return [value.strip() for text in texts for value in text.split(",")]


def pairs(texts: Iterable[str] | None, flag: str) -> dict[str, str]:
    found: dict[str, str] = {}
    for text in texts or ():
        name, equals, value = (part.strip() for part in text.partition("="))
        if not equals or not name:
            raise BadInput(f"{text!r} is not of the form NAME=VALUE", flag)
        if found.setdefault(name, value) != value:
            raise BadInput(f"{name} is given twice", flag)
    return found


def case_fields(assignments: Iterable[str] | None) -> dict[str, Any]:
    """`--set tolerance.atol=1e-3`: a value is JSON, or else a bare word."""
    fields: dict[str, Any] = {}
    for path, text in pairs(assignments, "--set").items():
        *parents, name = path.split(".")
        table = fields
        for parent in parents:
            table = table.setdefault(parent, {})
            if not isinstance(table, dict):
                raise BadInput(f"{parent} is given twice", "--set")
        try:
            table[name] = json.loads(text)
        except (ValueError, RecursionError):
            table[name] = text
    return fields


def baseline(texts: list[str], flag: str) -> str | dict[str, str]:
    """One job's id, or labels."""
    return texts[0] if len(texts) == 1 and "=" not in texts[0] else pairs(texts, flag)


def share(percent: float | None) -> float | None:
    if percent is not None and not 0 < percent <= 1000:
        raise BadInput("must be above 0, and 1000 at most", "--threshold")
    return None if percent is None else percent / 100

"""Options that several commands share, and the small notations in them."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from opgauge.base.errors import BadInput
from opgauge.base.notation import pairs
from opgauge.base.secrets import blank_in_command_line, secret


def option(panel: str, text: str, *names: str, metavar: str = "", **more: Any) -> Any:
    return Option(*names, help=text, metavar=metavar, rich_help_panel=panel, **more)


def _token(given: str | None) -> str | None:
    if given:
        blank_in_command_line(given)
    return given or secret("OPGAUGE_TOKEN")


JobFile = Annotated[Path | None, Argument(metavar="JOB_FILE", help="A job in JSON, TOML or YAML.")]

Server = Annotated[
    str | None,
    option(
        "Service",
        "Default: no service, but the local store.",
        metavar="URL",
        envvar="OPGAUGE_SERVER",
    ),
]
Token = Annotated[
    str | None,
    option(
        "Service",
        "Prefer OPGAUGE_TOKEN or OPGAUGE_TOKEN_FILE, which stay out of the shell's history.",
        "--token",
        metavar="SECRET",
        callback=_token,
    ),
]

Backend = Annotated[str | None, option("Devices", "opencl, vulkan or hip.", metavar="NAME")]
DeviceName = Annotated[str | None, option("Devices", "A part of its name.", metavar="NAME")]
DeviceId = Annotated[str | None, option("Devices", "As `opgauge devices` prints it.", metavar="ID")]

Op = Annotated[
    str | None, option("Cases", "An op such as layernorm, or an op file.", metavar="NAME")
]
Fields = Annotated[
    list[str] | None,
    option("Cases", "Another field of the case, such as rms=true.", "--set", metavar="K=V"),
]

KnownFailures = Annotated[
    Path | None, option("Gate", "Failures that do not fail the gate.", metavar="FILE")
]
WriteKnownFailures = Annotated[
    Path | None,
    option("Gate", "Add this job's failures to a file of known failures.", metavar="FILE"),
]
Threshold = Annotated[
    str | None,
    option(
        "Gate",
        "The smallest slowdown that counts. Default: 2.5% on a GPU and 20% on a CPU.",
        metavar="PERCENT",
    ),
]

Json = Annotated[bool, option("Output", "Print only JSON.", "--json")]
JunitFile = Annotated[Path | None, option("Output", "Write JUnit XML.", metavar="FILE")]
MarkdownFile = Annotated[Path | None, option("Output", "Write Markdown.", metavar="FILE")]
CsvFile = Annotated[Path | None, option("Output", "Write CSV.", metavar="FILE")]
EveryResult = Annotated[bool, option("Output", "List every result, however many.", "--all")]


def given(**fields: object) -> dict[str, Any]:
    """The fields whose flag was used."""
    return {name: value for name, value in fields.items() if value is not None}


def listed(texts: Iterable[str]) -> list[str]:
    """A flag may be repeated, or take several values with commas."""
    return [value.strip() for text in texts for value in text.split(",")]


def baseline(texts: list[str], flag: str) -> str | dict[str, str]:
    """One job's id, or labels. Labels that can match nothing would make every gate green."""
    if len(texts) == 1 and "=" not in texts[0]:
        if not re.fullmatch(r"\s*[0-9a-f]+\s*", texts[0]):
            raise BadInput(f"{texts[0]!r} is neither a job's id nor a label like branch=main", flag)
        return texts[0].strip()
    labels = pairs(texts, flag)
    for name, value in labels.items():
        if not value:
            raise BadInput(f"{name} has no value; is a variable unset?", flag)
        if re.search(r",\s*[\w.\-/]+=", value):
            raise BadInput(f"{name}={value} holds several labels; give each apart", flag)
    return labels


def share(percent: str | None) -> float | None:
    if percent is None:
        return None
    number = re.fullmatch(r"\s*([0-9]*\.?[0-9]+)\s*%?\s*", percent)
    if not number or not 0 < float(number[1]) <= 1000:
        raise BadInput(f"must be above 0% and 1000% at most, not {percent!r}", "--threshold")
    return float(number[1]) / 100

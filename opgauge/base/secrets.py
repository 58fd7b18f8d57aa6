"""Secrets come from the environment or a file. A command line is shown to every user of a host."""

import ctypes
import os
from pathlib import Path

from opgauge.base.errors import BadInput

_LONGEST = 4096


def secret(variable: str) -> str | None:
    """The variable's value, or what the file holds that VARIABLE_FILE names."""
    value, path = os.environ.get(variable), os.environ.get(f"{variable}_FILE")
    if not path:
        return value or None
    if value:
        raise BadInput(f"is set, and so is {variable}_FILE; keep one of them", variable)
    try:
        with Path(path).expanduser().open(encoding="utf-8-sig", errors="replace") as file:
            text = file.read(_LONGEST).strip()
    except OSError as error:
        raise BadInput(f"{path} cannot be read: {error.strerror}", f"{variable}_FILE") from None
    if not text:
        raise BadInput(f"{path} is empty", f"{variable}_FILE")
    return text


def shown_to_everyone(flag: str, variable: str) -> BadInput:
    return BadInput(
        "would show a secret to every user of this host. Put it in the variable "
        f"{variable}, or in a file that {variable}_FILE names",
        flag,
    )


def blank_in_command_line(text: str) -> None:
    """For `ps` and its like, from now on. Python keeps its own copy of the arguments."""
    start = int(Path("/proc/self/stat").read_text().rpartition(")")[2].split()[45])
    line, encoded = Path("/proc/self/cmdline").read_bytes(), os.fsencode(text)
    if start and (place := line.rfind(encoded + b"\0")) >= 0:
        ctypes.memset(start + place, ord("*"), len(encoded))

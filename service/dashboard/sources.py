"""A kernel's source as a page shows it: the lines that tools name, and what an edit changed."""

import difflib
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

import tomlkit

from opgauge.base.errors import BadInput
from opgauge.kernel.manifest import Manifest
from opgauge.kernel.source_tree import inline_names
from opgauge.kernels import builtin_kernel
from opgauge.wire.result import Result

_AROUND = 4
_MOST_PLACES = 8
_LONGEST_COMPARED = 3_000
_MOST_CHANGED_LINES = 200
# As in `norm.cl:17:3: error`, or NVRTC's `norm.hip(17): error`.
_PLACE = re.compile(r"(?<![\w.+@/-])([\w.+@/-]+)[:(](\d{1,9})\b")


class Line(NamedTuple):
    number: int
    text: str
    is_named: bool


class Listing(NamedTuple):
    name: str
    lines: list[Line]


def kernel_of(result: Result, given: Manifest | None) -> Manifest | None:
    """`given` is its job's. None for a built-in kernel of another version of opgauge."""
    if given is not None:
        return given
    with suppress(BadInput):
        kernel = builtin_kernel(result.case, result.device.backend, result.device.programmed_as)
        if result.case.has_custom_code or (result.kernel and result.kernel.hash == kernel.hash):
            return kernel
    return None


def texts(kernel: Manifest) -> dict[str, str]:
    inline = {name: text for text, name in inline_names(kernel).items() if isinstance(text, str)}
    return inline | kernel.files


def settings(kernel: Manifest) -> str:
    """Its manifest, with file names in place of programs."""
    names = inline_names(kernel)

    def plain(value: object, key: str = "") -> object:
        if isinstance(value, dict):
            return {str(k): plain(v, k) for k, v in value.items() if v is not None}
        if isinstance(value, list | tuple):
            return [plain(each) for each in value]
        if key == "spirv":
            return "a compiled module"
        return names.get(value, value) if isinstance(value, str) else value

    fields = kernel.model_dump(mode="json", exclude_defaults=True, exclude={"files", "op_file"})
    return tomlkit.dumps({name: plain(value, name) for name, value in fields.items()})


def listings(result: Result, kernel: Manifest) -> list[Listing]:
    files, named = texts(kernel), defaultdict(set)
    for name, number in islice(_named_lines(result, files), _MOST_PLACES):
        named[name].add(number)
    return [
        Listing(name, [Line(n, line, n in named[name]) for n, line in enumerate(_lines(text), 1)])
        for name, text in files.items()
    ]


def excerpts(whole: list[Listing]) -> list[Listing]:
    """The lines around those that a tool names."""
    found = []
    for name, lines in whole:
        named = [line.number for line in lines if line.is_named]
        near = {number + step for number in named for step in range(-_AROUND, _AROUND + 1)}
        if near:
            found.append(Listing(name, [line for line in lines if line.number in near]))
    return found


def edits(old: Manifest, new: Manifest) -> list[str]:
    """As the lines of a unified diff."""
    before, after = (texts(kernel) | {"the manifest": settings(kernel)} for kernel in (old, new))
    found: list[str] = []
    for name in after | before:
        sides = [_lines(files.get(name, "")) for files in (before, after)]
        if sides[0] == sides[1]:
            continue
        found.append(f"@ {name}")
        if max(map(len, sides)) > _LONGEST_COMPARED:
            found.append("  It has changed, and is too long to compare here.")
        elif len(found) <= _MOST_CHANGED_LINES:
            found += islice(difflib.unified_diff(sides[0], sides[1], n=2, lineterm=""), 2, None)
    rest = len(found) - _MOST_CHANGED_LINES
    return found[:_MOST_CHANGED_LINES] + ["@ Further changes are left out."] * (rest > 0)


def _lines(text: str) -> list[str]:
    """As a compiler counts them: `splitlines` would also break at a form feed."""
    return text.replace("\r\n", "\n").removesuffix("\n").split("\n") if text else []


def _named_lines(result: Result, files: Mapping[str, str]) -> Iterator[tuple[str, int]]:
    said = [problem.location for problem in result.problems if problem.location]
    if result.verdict == "compile_error":
        log = f"{result.reason}\n{result.log}"
        said += [line for line in log.split("\n") if "error" in line.lower()]
    for path, number in (place for line in said for place in _PLACE.findall(line)):
        # Tools put the folder that they compiled in before the name.
        if fits := [name for name in files if f"/{path}".endswith(f"/{name}")]:
            yield max(fits, key=len), int(number)

"""Small mechanical changes to a kernel's source, one at a time."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass

_SWAPS = {
    "+": "-", "-": "+", "*": "/", "/": "*", "%": "/", "+=": "=", "/=": "*=",
    "<": "<=", ">": ">=", ">=": ">", "==": "!=", "!=": "==", "&&": "||", "||": "&&",
}  # fmt: skip
_INDEX = r"(?:[^][()]|\([^()]*(?:\([^()]*\)[^()]*)*\))+"
_INDICES = (rf"(?<!float )(?<!Entry )\b\w+\[({_INDEX})\]", rf"(?:LOAD|STORE)\(\w+, ({_INDEX}?)[,)]")
_NOT_CODE = re.compile(r"\s*(//|#version|#extension|#include|layout\()")
_FUNCTION = re.compile(r"(?!void main)\w+ (\w+)\(.*\{$")

Rule = tuple[str, str, Callable[[str], str]]
"""A kind, a pattern whose group is replaced, and what takes its place."""

_RULES: tuple[Rule, ...] = (
    ("operator", rf"(?<= )({'|'.join(map(re.escape, _SWAPS))})(?= )", _SWAPS.__getitem__),
    ("operator", r"(?<= )([<>])(?= )", {"<": ">", ">": "<"}.__getitem__),
    ("operator", r"[ (]([!-])(?=[\w(])", lambda _: ""),
    ("operator", r"\b(min|max)\(", {"min": "max", "max": "min"}.__getitem__),
    ("constant", r"(?<![\w.])(\d+)(?![\w.])", lambda n: str(int(n) + 1)),
    ("constant", r"(?<![\w.])([1-9]\d*)(?![\w.])", lambda n: str(int(n) - 1)),
    ("constant", r"(?<![\w.])(\d+\.\d+)", lambda x: repr(float(x) * 1.001 or 0.001)),
    ("loop limit", r"for \([^;]*; \w+ < ([^;]+);", lambda end: f"{end} - 1"),
    ("loop limit", r"for \(\w+ \w+ = ([A-Za-z][^;]*);", lambda start: f"{start} + 1"),
    ("loop limit", r"for \(.*; \w+(\+\+)\)", lambda _: " += 2"),
    ("loop limit", r"for \(.*; \w+ \+= ([A-Za-z][^)]*)\)", lambda step: f"{step} + 1"),
    *(("index", place, f"{{}} {sign} 1".format) for place in _INDICES for sign in "+-"),
    ("barrier", r"(barrier\(\w*\));", lambda _: ""),
)


@dataclass(frozen=True)
class Mutation:
    kind: str
    line: int
    """Counted from 1."""
    before: str
    after: str

    def applied_to(self, source: str) -> str:
        lines = source.split("\n")
        lines[self.line - 1] = self.after
        return "\n".join(lines)


def mutations(source: str) -> Iterator[Mutation]:
    for number, line in _live_lines(source):
        code, changed = line.partition("//")[0], {}
        for kind, pattern, replaced in _RULES:
            for found in re.finditer(pattern, code):
                start, end = found.span(1)
                changed.setdefault(line[:start] + replaced(found[1]) + line[end:], kind)
        yield from (Mutation(kind, number, line, after) for after, kind in changed.items())


def _live_lines(source: str) -> Iterator[tuple[int, str]]:
    """Without the interface, and without a function that nothing calls."""
    is_dead = False
    for number, line in enumerate(source.split("\n"), 1):
        if function := _FUNCTION.match(line):
            is_dead = len(re.findall(rf"\b{function[1]}\(", source)) == 1
        if not (is_dead or _NOT_CODE.match(line)):
            yield number, line
        is_dead &= line != "}"

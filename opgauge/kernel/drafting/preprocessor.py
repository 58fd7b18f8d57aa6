"""Enough of C's preprocessor to read a kernel's declarations."""

import re
from dataclasses import dataclass, field

from opgauge.kernel.expressions import Scope

_DIRECTIVE = re.compile(r"\s*#\s*(\w+)\s*(.*?)\s*")


@dataclass
class Preprocessed:
    """A source as it stands with no macro defined from outside."""

    code: str = ""
    macros: dict[str, str] = field(default_factory=dict)
    switches: list[str] = field(default_factory=list)
    """The macros that it tests, and does not define."""

    def read(self, text: str, headers: dict[str, str]) -> None:
        """`headers` are by file name. Each is read once."""
        text = re.sub(r"/\*.*?\*/|//[^\n]*", " ", text.replace("\\\n", " "), flags=re.DOTALL)
        # For each open #if, whether each of its branches so far held.
        branches: list[list[bool]] = []
        for line in text.splitlines():
            name, rest = m.groups() if (m := _DIRECTIVE.fullmatch(line)) else ("", line)
            if name in ("if", "ifdef", "ifndef"):
                test = {"if": rest, "ifdef": f"defined {rest}", "ifndef": f"!defined {rest}"}
                branches.append([self._holds(test[name])])
            elif name in ("elif", "else") and branches:
                branches[-1].append(not any(branches[-1]) and self._holds(rest or "1"))
            elif name == "endif":
                branches = branches[:-1]
            elif all(branch[-1] for branch in branches):
                self._take(name, rest, headers)

    def _take(self, directive: str, rest: str, headers: dict[str, str]) -> None:
        if directive == "include":
            self.read(headers.pop(rest.strip('"<>').rpartition("/")[2], ""), headers)
        elif directive == "define" and (macro := re.fullmatch(r"(\w+)(\(?)(.*)", rest)):
            self.macros[macro[1]] = macro[1] if macro[2] else self._expanded(macro[3].strip())
            self.switches = [name for name in self.switches if name != macro[1]]
        elif not directive:
            self.code += self._expanded(rest) + "\n"

    def _expanded(self, text: str) -> str:
        return re.sub(r"\w+", lambda word: self.macros.get(word[0], word[0])[:200], text)

    def _holds(self, condition: str) -> bool:
        for name in re.findall(r"\b(?!defined\b|GL_|cl_)[A-Za-z]\w*", condition):
            if name not in self.macros and name not in self.switches:
                self.switches.append(name)
        condition = re.sub(
            r"defined\s*(?:\(\s*(\w+)\s*\)|(\w+))",
            lambda test: str(int((test[1] or test[2]) in self.macros)),
            condition,
        )
        return bool(constant_value(re.sub(r"\b[A-Za-z_]\w*", "0", self._expanded(condition))))


def constant_value(text: str) -> int | None:
    """The value of a C expression of small integers, if it is that."""
    text = re.sub(r"!(?!=)", " not ", text).replace("&&", " and ").replace("||", " or ")
    try:
        text = re.sub(r"(?<=\d)[uU]\b", "", text.replace("/", "//"))
        value = Scope({}, {}).evaluate(text, "")
    except ValueError:
        return None
    return int(value) if isinstance(value, int) else None

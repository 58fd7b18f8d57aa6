"""A job in the making, with what its user should know about it."""

import base64
import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from opgauge.base import limits
from opgauge.base.errors import BadInput
from opgauge.base.models import Request
from opgauge.base.validation import validate
from opgauge.ops import OPS
from opgauge.tensor.dtypes import FloatType

Fields = dict[str, Any]


Size = Annotated[int, Field(ge=1, le=limits.TENSOR_ELEMENTS)]


class Choices(Request):
    """What a model does not say, or what its user wants otherwise. Errors name the flags."""

    dims: dict[str, Size] = Field(default_factory=dict, alias="--dim")
    shapes: dict[str, Annotated[list[Size], Field(min_length=1, max_length=limits.RANK)]] = Field(
        default_factory=dict, alias="--shape"
    )
    dtype: FloatType | None = Field(default=None, alias="--dtype")
    references: dict[str, str] = Field(default_factory=dict, alias="--reference")


class Skip(Exception):
    """An op of the model has no case here. The message says why."""


@dataclass
class Entry:
    """One case, and the ops of the model that it stands for."""

    case: Fields
    ops: list[str]
    to_supply: Sequence[str]


@dataclass
class Draft:
    choices: Choices
    skipped: Counter[str] = field(default_factory=Counter)
    """How many ops were left out, by their type and the reason."""
    notes: list[str] = field(default_factory=list)
    _entries: dict[str, Entry] = field(default_factory=dict)

    @property
    def entries(self) -> list[Entry]:
        return list(self._entries.values())

    def add(self, op_name: str, case: Fields, to_supply: Sequence[str] = ()) -> None:
        """Ops that give the same case share it. Raises Skip for a case that could never run."""
        case = case | {"dtype": self.choices.dtype or case["dtype"]}
        shapes = [owner.get("shape", [1]) for owner in (case, *case.get("tensors", {}).values())]
        if all(shape and all(isinstance(size, int) for size in shape) for shape in shapes):
            _check(case)
        key = json.dumps([case, to_supply])
        self._entries.setdefault(key, Entry(case, [], to_supply)).ops.append(op_name)

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    def files(self, job_file: Path) -> dict[Path, bytes]:
        """The job file and its shaders. Their names never come from the model."""
        files: dict[Path, bytes] = {}
        cases = []
        for index, entry in enumerate(self.entries):
            case = entry.case
            if "program" in case:
                shader = job_file.with_suffix(f".{index}.spv")
                files[shader] = base64.b64decode(case["program"]["spirv"])
                case = case | {"program": case["program"] | {"spirv": shader.name}}
            cases.append(case)
        return {job_file: ("\n".join(_lines({"cases": cases})) + "\n").encode()} | files


def _check(case: Fields) -> None:
    """A fault of the model skips its op. One in a reference is the user's, and stops the import."""
    references = case.get("reference", {})
    blank = {"reference": dict.fromkeys(references, "0")} if references else {}
    try:
        validate(OPS[case["op"]], case | blank)
    except BadInput as error:
        raise Skip(str(error)) from None
    if given := {name: text for name, text in references.items() if text}:
        validate(OPS[case["op"]], case | {"reference": blank["reference"] | given})


def require_known(given: Sequence[str], known: Sequence[str], flag: str) -> None:
    if unknown := [name for name in given if name not in known]:
        names = ", ".join(known[:20]) + (", ..." if len(known) > 20 else "")
        raise BadInput(f"the model has no {unknown[0]!r}; it has {names or 'none'}", flag)


def _lines(value: Any, indent: str = "", label: str = "") -> Iterator[str]:
    """JSON for editing: whatever fits stays on one line."""
    text = json.dumps(value)
    if len(indent + label + text) < 100 or not re.search(r".[\[{]", text) or isinstance(value, str):
        yield indent + label + text
        return
    labels = [f"{json.dumps(key)}: " for key in value] if isinstance(value, dict) else None
    items = list(value.values() if labels else value)
    yield indent + label + text[0]
    for place, item in enumerate(items):
        *lines, last = _lines(item, indent + "  ", labels[place] if labels else "")
        yield from lines
        yield last + ("," if place < len(items) - 1 else "")
    yield indent + text[-1]

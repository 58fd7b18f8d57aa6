"""A job in the making, with what its user should know about it."""

import base64
import json
import re
import shlex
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
FLOAT_TYPES = ("f32", "f16", "bf16")

Size = Annotated[int, Field(ge=1, le=limits.TENSOR_ELEMENTS)]
# A prompt begins with an empty cache.
Length = Annotated[int, Field(ge=0, le=limits.TENSOR_ELEMENTS)]


class Choices(Request):
    """What a model does not say, or what its user wants otherwise. Errors name the flags."""

    dims: dict[str, Length] = Field(default_factory=dict, alias="--dim")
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
class JobDraft:
    choices: Choices
    skipped: Counter[str] = field(default_factory=Counter)
    """How many ops were left out, by their type and the reason."""
    notes: list[str] = field(default_factory=list)
    open_sizes: dict[str, None] = field(default_factory=dict)
    """What --dim may name, in order."""
    _entries: dict[str, Entry] = field(default_factory=dict)

    @property
    def entries(self) -> list[Entry]:
        return list(self._entries.values())

    def add(self, ops: Sequence[str], case: Fields, to_supply: Sequence[str] = ()) -> None:
        """Ops that give the same case share it. Raises Skip for a case that could never run."""
        if self.choices.dtype:
            case = _with_float_type(case, self.choices.dtype)
        case = _without_defaults(case)
        key = json.dumps([case, to_supply], sort_keys=True)
        if key not in self._entries:
            _check(case)
            self._entries[key] = Entry(case, [], to_supply)
        self._entries[key].ops += ops

    def size(self, name: str, default: int, meaning: str) -> int:
        """A size that the model leaves open. Its default is reported."""
        self.open_sizes[name] = None
        if name not in self.choices.dims:
            self.note(f"{meaning} is taken as {default}; --dim {shlex.quote(f'{name}=N')} sets it")
        return self.choices.dims.get(name, default)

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


def _with_float_type(case: Fields, dtype: str) -> Fields:
    def kept(own: str) -> bool:
        return own not in FLOAT_TYPES

    case = case | {"dtype": dtype}
    case["dtypes"] = {name: own for name, own in case.get("dtypes", {}).items() if kept(own)}
    if "tensors" in case:
        case["tensors"] = {
            name: {key: value for key, value in tensor.items() if key != "dtype" or kept(value)}
            for name, tensor in case["tensors"].items()
        }
    return case


def _without_defaults(case: Fields) -> Fields:
    fields = OPS[case["op"]].model_fields
    return {
        name: value
        for name, value in case.items()
        if name in ("op", "dtype") or value not in (fields[name].default, {})
    }


def _check(case: Fields) -> None:
    """A fault of the model skips its op. A program's reference is the user's: a fault stops all."""
    references = case.get("reference", {})
    blank = {"reference": dict.fromkeys(references, "0")} if "program" in case else {}
    try:
        valid = validate(OPS[case["op"]], case | blank)
    except BadInput as error:
        raise Skip(str(error)) from None
    try:
        valid.check_own_kernel()
    except BadInput as error:
        # What follows the cause is advice for whoever wrote the case.
        raise Skip(error.message.partition(";")[0]) from None
    if blank and (given := {name: text for name, text in references.items() if text}):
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

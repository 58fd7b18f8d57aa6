"""What an op offers to a manifest, learnt from some of its cases."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol, Self, cast

# What every case has, and no kernel's parameter or form follows from.
_UNINFORMATIVE = {"op", "data", "seed", "dtype"}


class Tensor(Protocol):
    @property
    def role(self) -> str: ...

    @property
    def shape(self) -> tuple[int, ...]: ...


class Case(Protocol):
    def brief(self) -> Mapping[str, object]: ...

    def names(self) -> Mapping[str, object]: ...

    def variables(self) -> Mapping[str, object]: ...

    def tensor_specs(self) -> Mapping[str, Tensor]: ...


@dataclass(frozen=True)
class Vocabulary:
    inputs: list[str]
    outputs: list[str]
    """Like `inputs`, with those of the default form first."""
    rows: str
    cols: str
    """Expressions for the work as rows of columns."""
    defaults: dict[str, object] = field(default_factory=dict)
    """The fields and sizes, as the default form has them."""
    forms: dict[str, list[object]] = field(default_factory=dict)
    """The values that the suite gives to each field which changes what a kernel must do."""
    flags: dict[str, str] = field(default_factory=dict)
    """For each optional tensor, the field that says whether a case has it."""
    droppable: list[str] = field(default_factory=list)
    """The tensors that a manifest's `set` can do without, through a field of the same name."""

    @classmethod
    def of(cls, default: Case, suite: Sequence[Case]) -> Self:
        cases = [default, *suite]
        specs, names = [c.tensor_specs() for c in cases], [c.names() for c in cases]
        roles = {name: spec.role for each in specs for name, spec in each.items()}
        hidden = {*_UNINFORMATIVE, *roles}
        defaults = {k: v for k, v in names[0].items() if k not in hidden}
        # A number that no case states follows from the shape, as attention's scale does.
        stated = {key for case in cases for key in case.brief()}
        forms = {
            key: values
            for key, value in defaults.items()
            if isinstance(value, bool | str) or (isinstance(value, float) and key in stated)
            if len(values := list(dict.fromkeys(each.get(key) for each in names))) > 1
        }
        flags = {
            tensor: key
            for tensor in roles
            for key in forms
            if all((tensor in s) is n.get(key) for s, n in zip(specs, names, strict=True))
        }
        inputs = [name for name, role in roles.items() if role == "input"]
        outputs = [name for name in roles if name not in inputs]
        droppable = [name for name in roles if all(each.get(name) is True for each in names)]
        rows, cols = _rows_and_cols(cases, outputs[0])
        return cls(inputs, outputs, rows, cols, defaults, forms, flags, droppable)


def _rows_and_cols(cases: Sequence[Case], output: str) -> tuple[str, str]:
    sizes = [name for name, value in cases[0].variables().items() if type(value) is int]
    if {"rows", "cols"} <= set(sizes):
        return "rows", "cols"
    if {"outer", "dim", "inner"} <= set(sizes):
        return "outer * inner", "dim"
    # Otherwise they are the output's own axes: those whose sizes its shape has in every case.
    shapes = [case.tensor_specs()[output].shape for case in cases]
    values = {name: [case.variables().get(name) for case in cases] for name in sizes}
    axes = [
        name
        for back in range(min(map(len, shapes)), 0, -1)
        for name in [n for n in sizes if values[n] == [shape[-back] for shape in shapes]][:1]
    ]
    # The first axis may stand for several of the shape's.
    counts = [math.prod(cast(int, c.variables()[n]) for n in sizes[:1] + axes) for c in cases]
    lacks_first = len(axes) < 2 or counts == list(map(math.prod, shapes))
    if lacks_first and axes[:1] != sizes[:1]:
        axes = [*sizes[:1], *axes]
    return " * ".join(axes[:-1]) or "1", axes[-1] if axes else "1"

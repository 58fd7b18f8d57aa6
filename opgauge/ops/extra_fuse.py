"""extra-fuse: a fused kernel that the job itself describes."""

import keyword
import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from pydantic import AfterValidator, Field

from opgauge.base import limits
from opgauge.base.errors import BadInput
from opgauge.base.models import AnyLetterCase, Backend, Request, fingerprint
from opgauge.formula import evaluate
from opgauge.formula.formulas import Formula, Wanted, read_formulas
from opgauge.formula.generate import generate, size_variables
from opgauge.formula.program import CaseProgram
from opgauge.formula.traversal import traverse
from opgauge.kernel.manifest import Manifest
from opgauge.ops import extra_fuse_data
from opgauge.ops.case import Case, Expectation, Piece, Shape
from opgauge.ops.patterns import Pattern
from opgauge.tensor.dtypes import ElementType
from opgauge.tensor.precision import F32
from opgauge.tensor.spec import Array, TensorSpec, Where, tiles, widen

# With no expression to derive a bound from, an output is held to about five decimal digits.
_SHARE_OF_EXPECTED = 32 * F32.epsilon
_TITLE_CHARS = 40
_LONG_FIELDS = ("tensors", "reference", "program")


def _not_reserved(name: str) -> str:
    if keyword.iskeyword(name) or name == "device":
        raise ValueError(f"{name} is a reserved word, and cannot name a tensor")
    return name


TensorName = Annotated[
    str, Field(pattern=r"^[A-Za-z][A-Za-z0-9_]*$", max_length=64), AfterValidator(_not_reserved)
]


class Tensor(Request):
    """A declared tensor. What is left out follows the case."""

    shape: Shape | None = None
    """An output whose reference has a reduction takes that reference's shape instead."""
    dtype: ElementType | None = None
    data: Annotated[str, AnyLetterCase] | None = None


class ExtraFuse(Case):
    """Any fused kernel: a program with its bindings, or one generated from the reference."""

    patterns: ClassVar[Mapping[str, Pattern]] = extra_fuse_data.PATTERNS

    op: Literal["extra-fuse"] = "extra-fuse"
    tensors: dict[TensorName, Tensor] = Field(default_factory=dict, max_length=limits.FUSED_TENSORS)
    """The inputs, and any output whose shape or dtype is its own."""
    references: dict[TensorName, Annotated[str, Field(coerce_numbers_to_str=True)]] = Field(
        default_factory=dict, max_length=limits.FUSED_TENSORS, alias="reference"
    )
    """A NumPy-style expression for each output."""
    program: CaseProgram | None = None
    """Left out, the kernel is generated from an element-wise `reference`."""

    def check_fields(self) -> None:
        if not self.references and not self.expected:
            raise BadInput(
                'name each output here, as in {"y": "x * 2"}, or give its values in expected',
                "reference",
            )
        for name, tensor in self.tensors.items():
            if tensor.data not in (None, *self.patterns):
                known = ", ".join(self.patterns)
                raise BadInput(f"{tensor.data!r} is none of {known}", f"tensors.{name}.data")
        specs = self.tensor_specs()
        if self.references:
            evaluate.require_bounded_cost(self._formulas(), sum(s.size for s in specs.values()))
        if self.program is not None:
            self.program.require_tensors(specs)

    def check_own_kernel(self) -> None:
        if self.program is not None:
            return
        if unknown := self.expected.keys() - self.references.keys():
            raise BadInput(
                f"with no program the kernel is generated, so {min(unknown)} needs an expression",
                "reference",
            )
        traverse(self._formulas())

    def tensor_specs(self) -> dict[str, TensorSpec]:
        given = {name: self._spec(name, "output") for name in self.expected}
        return self._input_specs() | given | {f.name: f.spec for f in self._formulas()}

    def variables(self) -> dict[str, int | bool]:
        size = math.prod(self.shape)
        sizes = {"size": size, "rows": size // self.shape[-1], "cols": self.shape[-1]}
        with suppress(BadInput):
            if self.references and self.program is None:
                sizes |= size_variables(traverse(self._formulas()))
        return sizes

    def reference(self, tensors: Mapping[str, Array]) -> Iterator[Piece]:
        for piece in evaluate.pieces(self._formulas(), tensors):
            yield partial(_derived, piece)
        for name in sorted(self.expected.keys() - self.references.keys()):
            values = tensors[name].reshape(-1)
            share = _SHARE_OF_EXPECTED if self._spec(name, "output").is_float else 0.0
            typical = _mean_size(values)
            for tile in tiles(values.shape):
                yield partial(_as_given, name, values, tile, share, typical)

    def pattern_for(self, tensor: str) -> Pattern:
        name = self.tensors[tensor].data or self.data
        if self._spec(tensor, "input").is_float:
            return self.patterns[name]
        return extra_fuse_data.integer_pattern(name)

    def smaller(self, axis: int) -> list[Self]:
        # A program has the sizes in its constants and its launch.
        return [] if self.program else super().smaller(axis)

    def _cut(self, axis: int, length: int) -> dict[str, Any]:
        """Each tensor that runs along the axis is cut with it."""
        tensors = self.brief().get("tensors", {})
        from_the_end = axis - len(self.shape)
        for shape in filter(None, (tensor.get("shape") for tensor in tensors.values())):
            if len(shape) >= -from_the_end and shape[from_the_end] == self.shape[axis]:
                shape[from_the_end] = length
        return super()._cut(axis, length) | {"tensors": tensors}

    def simpler(self) -> list[Self]:
        plain = {"dtype": "f32", "data": "normal", "seed": 0}
        changed = [name for name, value in plain.items() if getattr(self, name) != value]
        return [] if self.program else self._variations({name: plain[name]} for name in changed)

    def own_kernel(self, backend: Backend) -> Manifest:
        if self.program is not None:
            return self.program.manifest(self.op)
        self.check_own_kernel()
        return generate(self.op, self._formulas(), self.tensor_specs(), backend)

    def runs_on(self, backend: Backend) -> bool:
        return self.program is None or self.program.backend == backend

    @property
    def has_custom_code(self) -> bool:
        return self.program is not None

    @classmethod
    def suite(cls, name: str) -> Iterator[Self]:
        return map(cls.model_validate, extra_fuse_data.suite(name))

    def title(self) -> str:
        """With the formula, and one fingerprint for the fields that a line cannot spell."""
        formulas = "; ".join(
            f"{y} = {' '.join(text.split())}" for y, text in self.references.items()
        )
        shown = formulas if len(formulas) <= _TITLE_CHARS else formulas[: _TITLE_CHARS - 3] + "..."
        words = [word for word in super().title().split() if word.split("=")[0] not in _LONG_FIELDS]
        brief = self.brief()
        words.append(f"#{fingerprint([brief.get(name) for name in _LONG_FIELDS])[:6]}")
        return " ".join([*words[:3], *filter(None, [shown]), *words[3:]])

    def _spec(self, name: str, role: Literal["input", "output"]) -> TensorSpec:
        tensor = self.tensors.get(name, Tensor())
        return TensorSpec(tensor.shape or self.shape, tensor.dtype or self.dtype, role)

    def _input_specs(self) -> dict[str, TensorSpec]:
        names = self.tensors.keys() - self.references.keys() - self.expected.keys()
        return {name: self._spec(name, "input") for name in sorted(names)}

    def _formulas(self) -> tuple[Formula, ...]:
        outputs = []
        for name, text in sorted(self.references.items()):
            tensor = self.tensors.get(name, Tensor())
            outputs.append((name, Wanted(text, tensor.dtype or self.dtype, tensor.shape)))
        return read_formulas(self.shape, tuple(self._input_specs().items()), tuple(outputs))


def _derived(piece: evaluate.Piece) -> Iterator[Expectation]:
    for formula, where, estimate in piece():
        extent = [span.stop - span.start for span in where]
        wanted = np.broadcast_to(estimate.value, extent).astype(np.float64)
        bound = np.broadcast_to(estimate.error, extent).astype(np.float64)
        yield Expectation(formula.name, formula.frame, where, wanted, bound)


def _as_given(
    name: str, values: Array, tile: Where, share: float, typical: float
) -> Iterator[Expectation]:
    wanted = widen(values[tile])
    yield Expectation(name, values.shape, tile, wanted, share * (_size(wanted) + typical))


def _size(values: Array) -> Array:
    return np.where(np.isfinite(values), np.abs(values), 0.0)


def _mean_size(values: Array) -> float:
    return sum(float(_size(widen(values[t])).sum()) for t in tiles(values.shape)) / values.size

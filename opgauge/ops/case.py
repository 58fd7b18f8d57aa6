"""What every op has in common. An op is one subclass of `Case`."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Self

from pydantic import Field, ModelWrapValidatorHandler, ValidationError, model_validator

from opgauge.base import limits
from opgauge.base.errors import BadInput
from opgauge.base.models import AnyLetterCase, Backend, Request, fingerprint
from opgauge.kernel.manifest import Manifest
from opgauge.ops.patterns import COMMON_PATTERNS, Pattern
from opgauge.tensor.dtypes import FloatType
from opgauge.tensor.given import BlobRef, ReadBlob, TensorValue, read_tensor
from opgauge.tensor.spec import Array, Folded, TensorSpec, Where

Shape = Annotated[
    tuple[Annotated[int, Field(ge=1)], ...], Field(min_length=1, max_length=limits.RANK)
]

# These say which numbers a kernel meets, not which work it does.
DATA_FIELDS = frozenset({"data", "seed", "inputs", "expected", "tolerance"})


class Tolerance(Request):
    """Replaces the derived bound with `atol + rtol * abs(wanted)`."""

    atol: float = Field(default=0.0, ge=0, allow_inf_nan=False)
    rtol: float = Field(default=0.0, ge=0, allow_inf_nan=False)


@dataclass(frozen=True)
class Expectation:
    """The reference for `output.reshape(view)[where]`, and how far an honest kernel may be."""

    output: str
    view: tuple[int, ...]
    where: Where
    wanted: Array
    """Float64, in the shape of the block."""
    bound: Array | float = 0.0
    """The error of f32 arithmetic; the checker adds the rounding of the storage type.
    Infinity accepts any value that was written."""
    also_right: Callable[[Array, Array], Array] | None = None
    """Given what the kernel wrote and what is wanted, the elements that pass whatever the bound."""


Piece = Callable[[], Iterable[Expectation]]


class Case(Request):
    """One op at one shape, with its inputs."""

    patterns: ClassVar[Mapping[str, Pattern]] = COMMON_PATTERNS
    """The values that `data` can take."""

    op: str
    shape: Shape
    dtype: FloatType = "f32"
    """The storage type of every float tensor. Arithmetic is f32."""
    data: Annotated[str, AnyLetterCase] = "normal"
    """The named pattern that fills the inputs."""
    seed: int = Field(default=0, ge=0, lt=1 << 63)
    inputs: dict[str, TensorValue] = Field(default_factory=dict)
    """Tensors in logical order that replace the pattern."""
    expected: dict[str, TensorValue] = Field(default_factory=dict)
    """Tensors in logical order that replace the reference values."""
    tolerance: Tolerance | None = None

    @model_validator(mode="wrap")
    @classmethod
    def _checked_once(cls, given: object, build: ModelWrapValidatorHandler[Self]) -> Self:
        """An `after` validator would run again for every result and task that holds the case."""
        return given if isinstance(given, cls) else build(given)._coherent()

    def _coherent(self) -> Self:
        self.check_fields()
        if self.data not in self.patterns:
            raise BadInput(f"{self.data!r} is none of {', '.join(self.patterns)}", "data")
        for name, spec in self.tensor_specs().items():
            if spec.layout == "nc4hw4" and len(spec.shape) < 2:
                raise BadInput("nc4hw4 needs a shape of two or more dimensions", "layout")
            if spec.size > limits.TENSOR_ELEMENTS:
                raise BadInput(
                    f"{name} has {spec.size} elements; the limit is {limits.TENSOR_ELEMENTS}",
                    "shape",
                )
        for field, _, value, spec in self._given():
            if not isinstance(value, BlobRef):
                read_tensor(value, spec, field)
        return self

    def _given(self) -> Iterator[tuple[str, str, TensorValue, TensorSpec]]:
        specs = self.tensor_specs()
        for part, role in (("inputs", "input"), ("expected", "output")):
            names = [name for name, spec in specs.items() if spec.role == role]
            for name, value in getattr(self, part).items():
                if name not in names:
                    raise BadInput(
                        f"this case has no {role} {name!r}; it has {', '.join(names)}", part
                    )
                yield f"{part}.{name}", name, value, specs[name]

    def given_tensors(self, read_blob: ReadBlob) -> dict[str, Array]:
        """`inputs` as stored and `expected` as precise as they came, in their tensors' shapes."""
        return {
            name: read_tensor(
                read_blob(value.blob) if isinstance(value, BlobRef) else value, spec, field
            )
            for field, name, value, spec in self._given()
        }

    def check_blobs(self, read_blob: ReadBlob) -> None:
        """Raise BadInput for an uploaded tensor that does not fit its place."""
        for field, _, value, spec in self._given():
            if isinstance(value, BlobRef):
                read_tensor(read_blob(value.blob), spec, field)

    def check_fields(self) -> None:
        """Raise BadInput where the op's fields do not fit together. Runs before any other use."""

    def tensor_specs(self) -> dict[str, TensorSpec]:
        """The tensors that this case has, inputs first."""
        raise NotImplementedError

    def variables(self) -> dict[str, int | bool]:
        """Sizes derived from the fields, for a manifest's expressions."""
        raise NotImplementedError

    def names(self) -> dict[str, object]:
        """All that a manifest's expressions know of the case, besides its tensors."""
        fields = {k: v for k, v in self if isinstance(v, str | int | float | tuple)}
        return {**fields, "itemsize": 4 if self.dtype == "f32" else 2, **self.variables()}

    def reference(self, tensors: Mapping[str, Array]) -> Iterator[Piece]:
        """Independent pieces of work, small in memory, that cover every output element once.
        `tensors` holds the inputs as stored, in logical order, and whatever `expected` gives."""
        raise NotImplementedError

    def folded(self, tensor: str) -> Folded:
        """What the rows and columns of a tensor are, to input patterns and in reports."""
        *leading, last = self.tensor_specs()[tensor].shape or (1,)
        return (math.prod(leading), last, 1)

    def pattern_for(self, tensor: str) -> Pattern:
        return self.patterns[self.data]

    def poison(self) -> float:
        """What lies around the float inputs: a value that spoils any result that it enters."""
        return math.nan

    def caveats(self) -> list[str]:
        """What a pass under the derived bound cannot promise for this case."""
        return []

    def smaller(self, axis: int) -> list[Self]:
        """This case with one dimension cut down, smallest first."""
        length = self.shape[axis]
        # Faults follow the remainder by a vector's width, so the larger sizes keep it.
        sizes = {1, 2, 3, 4} | {(1 << k) + length % min(1 << k, 8) for k in range(2, 35)}
        return self._variations(self._cut(axis, n) for n in sorted(sizes) if n < length)

    def _cut(self, axis: int, length: int) -> dict[str, Any]:
        """The fields that change when one dimension does."""
        return {"shape": (*self.shape[:axis], length, *self.shape[axis + 1 :])}

    def simpler(self) -> list[Self]:
        """This case with one field back at its default, or with one part of its mixed data."""
        fields = type(self).model_fields
        changed = [name for name in self.brief() if name not in ("op", "tolerance")]
        changes = [
            {name: fields[name].get_default(call_default_factory=True)}
            for name in changed
            if not fields[name].is_required()
        ]
        if self.data == "mixed":
            parts = [name for name in self.patterns if name not in (*COMMON_PATTERNS, "mixed")]
            changes += [{"data": name} for name in parts]
        return self._variations(changes)

    def _variations(self, changes: Iterable[dict[str, Any]]) -> list[Self]:
        valid = []
        for change in changes:
            with suppress(ValidationError):
                valid.append(self.model_validate(self.brief() | change))
        return valid

    def own_kernel(self, backend: Backend) -> Manifest | None:
        """The kernel that the case itself describes, if its op is of that kind."""
        return None

    def check_own_kernel(self) -> None:
        """Raise BadInput if this case cannot run without a manifest from its job."""

    def runs_on(self, backend: Backend) -> bool:
        """False when the case carries a program for another back end."""
        return True

    @property
    def has_custom_code(self) -> bool:
        """Whether the case carries a program that its user wrote."""
        return False

    @classmethod
    def suite(cls, name: str) -> Iterator[Self]:
        """This op's share of a named suite."""
        return iter(())

    def blobs(self) -> set[str]:
        given = [*self.inputs.values(), *self.expected.values()]
        return {value.blob for value in given if isinstance(value, BlobRef)}

    def key(self) -> str:
        """Names the case across jobs. Defaults are left out, so a new field changes no key."""
        return fingerprint(self.brief())

    def problem_key(self) -> str:
        """Names what is computed, whatever program computes it: the case's part of a series."""
        return fingerprint({k: v for k, v in self.brief().items() if k != "program"})

    def work_key(self) -> str:
        """Names the work: what a tuning is stored under."""
        return fingerprint(self.work())

    def work(self) -> dict[str, Any]:
        """The brief case without its data and its program."""
        return {k: v for k, v in self.brief().items() if k not in (*DATA_FIELDS, "program")}

    def brief(self) -> dict[str, Any]:
        """The case as a user would write it: the op, and what differs from the defaults."""
        return {"op": self.op} | self.model_dump(mode="json", exclude_defaults=True)

    def title(self) -> str:
        """One line for a table, such as `layernorm 8192x4096 f16 rms=true`."""
        words = [self.op, "x".join(map(str, self.shape)), self.dtype]
        for name, value in self.brief().items():
            if name in ("op", "shape", "dtype"):
                continue
            if isinstance(value, dict | list):
                words.append(f"{name}=#{fingerprint(value)[:6]}")
            else:
                words.append(f"{name}={str(value).lower() if isinstance(value, bool) else value}")
        return " ".join(words)

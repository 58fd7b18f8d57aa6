"""A case: one op at one shape, with its inputs."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, ModelWrapValidatorHandler, ValidationError, model_validator

from opgauge.base import limits
from opgauge.base.errors import BadInput
from opgauge.base.models import AnyLetterCase, Backend, Request, fingerprint
from opgauge.formula.traversal import traverse
from opgauge.kernel.manifest import Manifest
from opgauge.ops.computation import Computation, computation_of
from opgauge.ops.data import PatternName
from opgauge.ops.op_file import Name, OpFile
from opgauge.ops.traps import large_results, large_scores
from opgauge.tensor.dtypes import TYPES, ElementType, FloatType
from opgauge.tensor.given import BlobRef, ReadBlob, TensorValue, read_tensor
from opgauge.tensor.spec import Array, TensorSpec
from opgauge.tensor.view import View

Shape = Annotated[
    tuple[Annotated[int, Field(ge=1)], ...], Field(min_length=1, max_length=limits.RANK)
]

# These say which numbers a kernel meets, not which work it does.
DATA_FIELDS = frozenset({"data", "seed", "inputs", "expected", "tolerance", "sanitize"})
# Without these it would be another problem, or held to another bound.
_NEVER_SIMPLIFIED = (
    *("op", "op_file", "shape", "tensors", "reference"),
    *("tolerance", "arithmetic", "rounding", "nonfinite"),
)


class Tolerance(Request):
    """Replaces the derived bound with `atol + rtol * abs(wanted)`."""

    atol: float = Field(default=0.0, ge=0, allow_inf_nan=False)
    rtol: float = Field(default=0.0, ge=0, allow_inf_nan=False)


class Case(Request):
    """One op at one shape, with its inputs."""

    definition: ClassVar[OpFile]

    op: str = ""
    op_file: dict[str, Any] | None = None
    """What a user's own op file holds. The client fills this in when `op` is such a file's path."""
    shape: Shape
    dtype: FloatType = "f32"
    """The storage type of every float tensor that has none of its own."""
    data: PatternName = "normal"
    """The named pattern that fills the inputs."""
    seed: int = Field(default=0, ge=0, lt=1 << 63)
    inputs: dict[str, TensorValue] = Field(default_factory=dict)
    """Tensors in logical order that replace the pattern."""
    expected: dict[str, TensorValue] = Field(default_factory=dict)
    """Tensors in logical order that replace the reference values."""
    tolerance: Tolerance | None = None
    sanitize: bool = False
    """Also run it under the back end's sanitizer, where that is installed."""
    dtypes: dict[Name, ElementType] = Field(default_factory=dict, max_length=limits.FUSED_TENSORS)
    """The storage types of single tensors."""
    arithmetic: Annotated[Literal["f32", "stored", "f16", "tf32", "tf32x3"], AnyLetterCase] = "f32"
    """`stored`: intermediate values may be rounded to `dtype`, and sums are f32. `f16`: sums may
    be f16 too. `tf32`: the inputs of a matrix product may be cut to ten bits. `tf32x3`: each may
    be split into two such parts, of whose four products the smallest is left out."""
    rounding: Annotated[Literal["nearest", "any"], AnyLetterCase] = "nearest"
    """`any`: a store, or any other rounding, may go up or down, as one that truncates does."""
    nonfinite: Annotated[Literal["propagate", "any"], AnyLetterCase] = "propagate"
    """`propagate`: a NaN in gives a NaN out, where the device promises it. `any`: a NaN or an
    infinity may lead to anything, and denormals may be taken for 0."""
    views: dict[Name, View] = Field(default_factory=dict, max_length=limits.FUSED_TENSORS)
    """The tensors that are parts of larger ones, for a kernel that takes such views."""
    in_place: dict[Name, Name] = Field(default_factory=dict, max_length=limits.FUSED_TENSORS)
    """Outputs, each with the input whose buffer it gets, for a kernel that allows that."""

    @model_validator(mode="wrap")
    @classmethod
    def _checked_once(cls, given: object, build: ModelWrapValidatorHandler[Self]) -> Self:
        """An `after` validator would run again for every result and task that holds the case."""
        return given if isinstance(given, cls) else build(given)._coherent()

    def _coherent(self) -> Self:
        specs = self.tensor_specs()
        if self.op_file is not None:
            self.computation.require_bounded_cost()
        for field, _, value, spec in self._given():
            if not isinstance(value, BlobRef):
                read_tensor(value, spec, field)
        for name, view in self.views.items():
            if name not in specs:
                raise BadInput(f"{name} is none of {', '.join(specs)}", "views")
            if specs[name].layout or specs[name].block_type:
                raise BadInput(f"{name} is packed, and a view is of a plain tensor", "views")
            if len(view.order) not in (0, rank := len(specs[name].shape)):
                raise BadInput(f"must have {rank} axes, as {name} has", f"views.{name}.order")
        for pair in self.in_place.items():
            for name, role in zip(pair, ("output", "input"), strict=True):
                if name not in specs or specs[name].role != role:
                    raise BadInput(f"this case has no {role} {name!r}", "in_place")
        return self

    def _given(self) -> Iterator[tuple[str, str, TensorValue, TensorSpec]]:
        for part, role in (("inputs", "input"), ("expected", "output")):
            for name, value in getattr(self, part).items():
                specs = {x: spec for x, spec in self.tensor_specs().items() if spec.role == role}
                if name not in specs:
                    known = ", ".join(specs)
                    raise BadInput(f"this case has no {role} {name!r}; it has {known}", part)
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

    @property
    def computation(self) -> Computation:
        return self._computed(self.definition.text, ())

    def _computed(self, op_text: str, stated: tuple[str, ...]) -> Computation:
        fields = [(name, getattr(self, name)) for name in ("dtype", *self.definition.fields)]
        dtypes = tuple(self.dtypes.items())
        return computation_of(op_text, self.shape, (*fields, ("dtypes", dtypes)), stated)

    def directed_patterns(self) -> list[str]:
        """Those that are aimed at its op, and that its tolerance has room for."""
        beyond = () if self.tolerance is None else (large_results, large_scores)
        aimed = (x for x in self.computation.data.directed if x not in beyond)
        return [*(each.__name__ for each in aimed), *self.definition.patterns]

    def tensor_specs(self) -> dict[str, TensorSpec]:
        """The tensors that this case has, inputs first."""
        return self.computation.specs

    def omitted_axes(self, name: str) -> int:
        return self.computation.omitted_axes(name)

    def tensor_names(self) -> list[str]:
        """All that its op has, in any form."""
        return self.computation.tensor_names

    def variables(self) -> dict[str, int | bool]:
        """The op's axes and derived sizes."""
        return {name: size for name, size in self.computation.sizes.items() if name[0] != "_"}

    def names(self) -> dict[str, object]:
        """All that a manifest's expressions know of the case, besides its tensors."""
        names: dict[str, object] = {
            k: v for k, v in self if isinstance(v, str | int | float | tuple)
        }
        specs = self.tensor_specs()
        names["dtypes"] = self.dtypes | {name: spec.dtype for name, spec in specs.items()}
        names["itemsizes"] = {name: spec.numpy_type.itemsize for name, spec in specs.items()}
        names["itemsize"] = TYPES[self.dtype].numpy.itemsize
        return names | self.variables()

    def generator_names(self) -> dict[str, float]:
        """The further names that a generated kernel's manifest reads. Each begins with `_`."""
        specs = self.tensor_specs()
        with suppress(BadInput):
            return traverse(self.computation.formulas.outputs, specs).variables(specs)
        return {}

    def poison(self) -> float:
        return self.computation.data.poison()

    def smaller(self, axis: int) -> list[Self]:
        """This case with one dimension cut down, smallest first."""
        length = self.shape[axis]
        # Faults follow the remainder by a vector's width, so the larger sizes keep it.
        sizes = {1, 2, 3, 4} | {(1 << k) + length % min(1 << k, 8) for k in range(2, 35)}
        return self.variations(self._cut(axis, n) for n in sorted(sizes) if n < length)

    def _cut(self, axis: int, length: int) -> dict[str, Any]:
        """The fields that change when one dimension does."""
        return {"shape": (*self.shape[:axis], length, *self.shape[axis + 1 :])}

    def simpler(self) -> list[Self]:
        """This case with one field back at its default, or with one part of its mixed data."""
        changes: list[dict[str, Any]] = [
            {n: None} for n in self.brief() if n not in _NEVER_SIMPLIFIED
        ]
        views = self.brief().get("views", {})
        for name, view in views.items():
            others = {other: views[other] for other in views if other != name}
            changes.append({"views": others})
            changes += [{"views": views | {name: view | {f: None}}} for f in view if len(view) > 1]
        if self.data == "mixed":
            changes += [{"data": part.__name__} for part in self.computation.data.directed]
        return self.variations(changes)

    def variations(self, changes: Iterable[dict[str, Any]]) -> list[Self]:
        """This case with each of the changes that leaves it valid."""
        valid = []
        for change in changes:
            with suppress(ValidationError):
                valid.append(self.model_validate(self.brief() | change))
        return valid

    def own_kernel(self, backend: Backend) -> Manifest | None:
        """The program that the case carries."""
        return None

    def check_own_kernel(self) -> None:
        """Raise BadInput if this case cannot run without a manifest from its job."""
        if self.op_file is not None:
            traverse(self.computation.formulas.outputs, self.tensor_specs())

    def runs_on(self, backend: Backend) -> bool:
        """False when the case carries a program for another back end."""
        return True

    @property
    def has_custom_code(self) -> bool:
        """Whether the case carries a program that its user wrote."""
        return False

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
            if name in ("dtypes", "in_place", "views"):
                words += (x for key in sorted(value) for x in _words(f"{name}.{key}", value[key]))
            elif name not in ("op", "op_file", "shape", "dtype"):
                is_long = isinstance(value, dict | list)
                words += _words(name, f"#{fingerprint(value)[:6]}" if is_long else value)
        return " ".join(words)


def _words(name: str, value: object) -> list[str]:
    if isinstance(value, dict):
        return [word for key in value for word in _words(f"{name}.{key}", value[key])]
    return [f"{name}={value if isinstance(value, str) else str(value).lower().replace(' ', '')}"]

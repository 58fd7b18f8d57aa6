"""extra-fuse: an op without a name, whose tensors and formulas stand in the case itself."""

import json
from typing import Any, Literal, Self

from pydantic import Field

from opgauge.base import limits
from opgauge.base.errors import BadInput
from opgauge.base.models import Backend, fingerprint
from opgauge.formula.traversal import traverse
from opgauge.kernel.manifest import Manifest
from opgauge.kernel.program import CaseProgram
from opgauge.ops.case import Case
from opgauge.ops.computation import Computation
from opgauge.ops.op_file import Name, Tensor, Text

_TITLE_CHARS = 40
_LONG_FIELDS = ("tensors", "reference", "program")


class ExtraFuse(Case):
    op: Literal["extra-fuse"] = "extra-fuse"
    tensors: dict[Name, Tensor] = Field(default_factory=dict, max_length=limits.FUSED_TENSORS)
    """The inputs, and any output whose shape or dtype is its own."""
    reference: dict[Name, Text] = Field(default_factory=dict, max_length=limits.FUSED_TENSORS)
    """A NumPy-style expression for each output."""
    program: CaseProgram | None = None
    """Left out, the kernel is generated from `reference`."""

    @property
    def computation(self) -> Computation:
        own = self.model_dump(include={"tensors", "reference"}, exclude_defaults=True)
        taken = {*self.tensors, *self.reference}
        sizes = {name: size for name, size in self.definition.sizes.items() if name not in taken}
        op = json.dumps(own | {"name": self.op, "sizes": sizes}, sort_keys=True)
        return self._computed(op, self._stated)

    @property
    def _stated(self) -> tuple[str, ...]:
        return tuple(sorted(self.expected.keys() - self.reference.keys()))

    def _coherent(self) -> Self:
        self.computation.require_bounded_cost()
        if self.program is not None:
            self.program.require_tensors(self.tensor_specs())
        return super()._coherent()

    def check_own_kernel(self) -> None:
        if self.program is not None:
            return
        if self._stated:
            raise BadInput(
                f"the kernel is generated, so {self._stated[0]} needs an expression",
                "reference",
            )
        traverse(self.computation.formulas.outputs, self.tensor_specs())

    def smaller(self, axis: int) -> list[Self]:
        # A program has the sizes in its constants and its launch.
        return [] if self.program else super().smaller(axis)

    def _cut(self, axis: int, length: int) -> dict[str, Any]:
        """Each tensor that runs along the axis is cut with it."""
        tensors = self.brief().get("tensors", {})
        from_the_end = axis - len(self.shape)
        for shape in filter(None, (tensor.get("shape") for tensor in tensors.values())):
            if (
                isinstance(shape, list)
                and len(shape) >= -from_the_end
                and shape[from_the_end] == self.shape[axis]
            ):
                shape[from_the_end] = length
        return super()._cut(axis, length) | {"tensors": tensors}

    def simpler(self) -> list[Self]:
        return [] if self.program else super().simpler()

    def own_kernel(self, backend: Backend) -> Manifest | None:
        return self.program.manifest(self.op) if self.program else None

    def runs_on(self, backend: Backend) -> bool:
        return self.program is None or self.program.backend == backend

    @property
    def has_custom_code(self) -> bool:
        return self.program is not None

    def title(self) -> str:
        """With the formula, and one fingerprint for the fields that a line cannot spell."""
        formulas = "; ".join(
            f"{y} = {' '.join(text.split())}" for y, text in self.reference.items()
        )
        shown = formulas if len(formulas) <= _TITLE_CHARS else formulas[: _TITLE_CHARS - 3] + "..."
        words = [word for word in super().title().split() if word.split("=")[0] not in _LONG_FIELDS]
        brief = self.brief()
        words.append(f"#{fingerprint([brief.get(name) for name in _LONG_FIELDS])[:6]}")
        return " ".join([*words[:3], *filter(None, [shown]), *words[3:]])

"""A tensor that is a part of a larger one."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from opgauge.base import limits
from opgauge.base.models import Request
from opgauge.tensor.layout import AxisPart, Layout, Shape

_Count = Annotated[int, Field(ge=0, le=limits.TENSOR_ELEMENTS)]


class View(Request):
    """It is given by its gaps and not by strides, so that it suits every shape of a rank."""

    offset: _Count = 0
    """The elements before the first."""
    row_gap: _Count = 0
    """The elements between one row and the next."""
    plane_gap: _Count = 0
    """The unused rows after each plane, the unused planes after each block, and so on."""
    step: _Count = Field(default=1, ge=1)
    """The stride of the innermost axis."""
    order: tuple[int, ...] = Field(default=(), max_length=limits.RANK)
    """The axes as memory has them, outermost first. Rows and planes are those of memory."""

    @model_validator(mode="after")
    def _is_a_permutation(self) -> Self:
        if sorted(self.order) != list(range(len(self.order))):
            raise ValueError("order must have each axis once, counted from 0")
        return self

    def layout(self, shape: Shape) -> Layout:
        order, rank = self.order or range(len(shape)), len(shape)
        gaps = [0, *[self.plane_gap] * (rank - 2), -(-self.row_gap // self.step)][:rank]
        parts = [
            AxisPart(axis, 1, shape[axis] + gap) for axis, gap in zip(order, gaps, strict=True)
        ]
        # A step is one more axis, which holds a single element.
        return Layout((*shape, 1), (*parts, AxisPart(rank, 1, self.step)), "gap", self.offset)

    def kinds(self) -> set[str]:
        """What a kernel must allow for it, as a manifest's `views` names them."""
        order, last = list(self.order), len(self.order) - 1
        has = {
            "offset": self.offset > 0,
            "rows": self.row_gap > 0,
            "planes": self.plane_gap > 0,
            "permuted": sorted(outer := [axis for axis in order if axis != last]) != outer,
            "columns": self.step > 1 or order[-1:] not in ([], [last]),
        }
        return {kind for kind, is_so in has.items() if is_so}

"""argmax: the index of the largest or smallest element along an axis."""

import math
from typing import Annotated, Literal

from opgauge.models import AnyLetterCase
from opgauge.ops.case import Case
from opgauge.tensors import Layout, TensorSpec


class ArgMax(Case):
    """The int32 index of the extreme along an axis, with that axis removed."""

    op: Literal["argmax"] = "argmax"
    axis: int = -1
    mode: Annotated[Literal["max", "min"], AnyLetterCase] = "max"
    ties: Annotated[Literal["first", "any"], AnyLetterCase] = "first"
    """`any` accepts every index of the extreme."""
    nan: Annotated[Literal["skip", "propagate"], AnyLetterCase] = "skip"
    """`skip`: a NaN never wins, and a row of them gives 0. `propagate`: the first NaN wins."""
    layout: Layout = "plain"
    """The layout of the input. The output is plain."""

    def variables(self) -> dict[str, int | bool]:
        axis = self.axis % len(self.shape)
        outer, inner = math.prod(self.shape[:axis]), math.prod(self.shape[axis + 1 :])
        return {"outer": outer, "dim": self.shape[axis], "inner": inner}

    def tensor_specs(self) -> dict[str, TensorSpec]:
        axis = self.axis % len(self.shape)
        return {
            "x": TensorSpec(self.shape, self.dtype, "input", self.layout),
            "y": TensorSpec(self.shape[:axis] + self.shape[axis + 1 :], "i32", "output"),
        }

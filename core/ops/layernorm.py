"""layernorm: y = (x - mean) / sqrt(var + eps) * gamma + beta, over rows."""

import math
from typing import Literal

from pydantic import Field

from opgauge.ops.case import Case
from opgauge.tensors import Layout, TensorSpec


class LayerNorm(Case):
    """Normalise each row by its mean and biased variance."""

    op: Literal["layernorm"] = "layernorm"
    axes: int = Field(default=1, ge=1)
    """How many trailing dimensions form a row."""
    eps: float = Field(default=1e-5, ge=0, allow_inf_nan=False)
    rms: bool = False
    """Take the mean as 0. Beta still applies."""
    affine: bool = True
    """Apply gamma and beta, each one row long."""
    group: int = Field(default=1, ge=1)
    """Above 1: `shape[0] * group` rows of `prod(shape[1:]) / group`."""
    layout: Layout = "plain"
    """With nc4hw4, a row is dimension 1."""
    residual: bool = False
    """Add a second input `r`; write `sum = x + r`, and normalise that."""

    @property
    def cols(self) -> int:
        if self.layout == "nc4hw4":
            return self.shape[1]
        if self.group > 1:
            return math.prod(self.shape[1:]) // self.group
        return math.prod(self.shape[-self.axes :])

    def variables(self) -> dict[str, int | bool]:
        return {"rows": math.prod(self.shape) // self.cols, "cols": self.cols}

    def tensor_specs(self) -> dict[str, TensorSpec]:
        read = TensorSpec(self.shape, self.dtype, "input", self.layout)
        written = TensorSpec(self.shape, self.dtype, "output", self.layout)
        one_row = TensorSpec((self.cols,), self.dtype, "input")
        specs = {"x": read}
        if self.residual:
            specs["r"] = read
        if self.affine:
            specs |= {"gamma": one_row, "beta": one_row}
        specs["y"] = written
        if self.residual:
            specs["sum"] = written
        return specs

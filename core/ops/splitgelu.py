"""splitgelu: y = left * gelu(right), over the two halves of the last dimension."""

import math
from typing import Annotated, Literal

from opgauge.models import AnyLetterCase
from opgauge.ops.case import Case
from opgauge.tensors import TensorSpec


class SplitGelu(Case):
    """Gate the left half of the last dimension with the GELU of the right half."""

    op: Literal["splitgelu"] = "splitgelu"
    bias: bool = False
    """Add the tensor `bias`, as long as the last dimension, first."""
    gelu: Annotated[Literal["erf", "tanh"], AnyLetterCase] = "erf"

    def variables(self) -> dict[str, int | bool]:
        rows = math.prod(self.shape[:-1])
        return {"rows": rows, "cols": self.shape[-1] // 2, "has_bias": self.bias}

    def tensor_specs(self) -> dict[str, TensorSpec]:
        specs = {"x": TensorSpec(self.shape, self.dtype, "input")}
        if self.bias:
            specs["bias"] = TensorSpec(self.shape[-1:], self.dtype, "input")
        specs["y"] = TensorSpec((*self.shape[:-1], self.shape[-1] // 2), self.dtype, "output")
        return specs

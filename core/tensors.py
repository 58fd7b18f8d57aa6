"""What a tensor is to a kernel: its shape, its type and its order in memory."""

import math
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import numpy as np
from numpy.typing import NDArray

from opgauge.dtypes import NUMPY_TYPES, ElementType
from opgauge.models import AnyLetterCase

Array = NDArray[Any]
Layout = Annotated[Literal["plain", "nc4hw4"], AnyLetterCase]


@dataclass(frozen=True)
class TensorSpec:
    """One tensor of a case. `shape` is logical; nc4hw4 is stored as [ceil(C/4)][N][H*W][4]."""

    shape: tuple[int, ...]
    dtype: ElementType
    role: Literal["input", "output"]
    layout: Layout = "plain"

    @property
    def numpy_type(self) -> np.dtype[Any]:
        return NUMPY_TYPES[self.dtype]

    @property
    def stored_shape(self) -> tuple[int, ...]:
        if self.layout == "plain":
            return self.shape
        batch, channels, *area = self.shape
        return (-(-channels // 4), batch, math.prod(area), 4)

    @property
    def nbytes(self) -> int:
        """The size in device memory, padding lanes included."""
        return math.prod(self.stored_shape) * self.numpy_type.itemsize

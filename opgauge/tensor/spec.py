"""What a tensor is to a kernel: its shape, its type and its order in memory."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import numpy as np
from numpy.typing import NDArray

from opgauge.base.models import AnyLetterCase
from opgauge.tensor.dtypes import NUMPY_TYPES, ElementType

Array = NDArray[Any]
Layout = Annotated[Literal["plain", "nc4hw4"], AnyLetterCase]
Where = tuple[slice, ...]
Folded = tuple[int, int, int]
"""(outer, dim, inner): a tensor seen as `outer * inner` rows of `dim` columns."""

# Elements worked on at a time: few enough for the cache, enough to keep threads off the GIL.
# Generated inputs depend on it, so a change gives every seed other values.
TILE = 1 << 17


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
    def is_float(self) -> bool:
        return self.dtype not in ("i32", "u32")

    @property
    def size(self) -> int:
        return math.prod(self.shape)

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


def tiles(shape: Sequence[int], size: int = TILE) -> Iterator[Where]:
    """Cut an array into runs of at most `size` elements, each contiguous, in memory order."""
    steps = []
    for length in reversed(shape):
        steps.append(min(length, max(size, 1)))
        size //= length
    return itertools.product(*map(spans, shape, reversed(steps)))


def spans(length: int, step: int) -> list[slice]:
    return [slice(start, min(start + step, length)) for start in range(0, length, step)]


def bands(folded: Folded) -> Iterator[list[Where]]:
    """Cut an (outer, dim, inner) array for a reduction over `dim`. A band holds whole rows, as one
    tile or, where the rows are very wide, as several from left to right."""
    outer, dim, inner = folded
    # Rows that lie side by side are taken together, or each would drag in a cache line an element.
    rows = max(TILE // dim, min(inner, 256))
    for across, along in tiles((outer, inner), rows):
        count = (across.stop - across.start) * (along.stop - along.start)
        yield [(across, columns, along) for columns in spans(dim, max(TILE // count, 1))]


def widen(stored: Array) -> Array:
    """A new float64 array of the same values."""
    return stored.astype(np.float64)

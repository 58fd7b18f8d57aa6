"""What a tensor is to a kernel: its shape, its type and its order in memory."""

import itertools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from opgauge.base.parallel import spread
from opgauge.tensor.dtypes import TYPES, ElementType, StorageType
from opgauge.tensor.layout import Layout
from opgauge.tensor.quantized import BLOCK, BLOCK_TYPES, BlockType

Array = NDArray[Any]
Where = tuple[slice, ...]
Folded = tuple[int, int, int]
"""(outer, dim, inner): a tensor seen as `outer * inner` rows of `dim` columns."""

# Elements worked on at a time: few enough for the cache, enough to keep threads off the GIL.
# Generated inputs depend on it, so a change gives every seed other values.
TILE = 1 << 17


@dataclass(frozen=True)
class TensorSpec:
    """One tensor of a case. `shape` is logical."""

    shape: tuple[int, ...]
    dtype: ElementType
    role: Literal["input", "output"]
    layout: Layout | None = None
    """None is dense, with the last axis innermost."""

    @property
    def block_type(self) -> BlockType | None:
        """Such a tensor is kept as its bytes, in `stored_shape`."""
        return BLOCK_TYPES.get(self.dtype)

    @property
    def value_type(self) -> StorageType:
        """Sets the range and the steps of its values. For blocks, that is their scales' type."""
        return TYPES["f16" if self.block_type else self.dtype]

    @property
    def numpy_type(self) -> np.dtype[Any]:
        return np.dtype(np.uint8) if self.block_type else self.value_type.numpy

    @property
    def is_float(self) -> bool:
        return self.value_type.is_float

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def stored_shape(self) -> tuple[int, ...]:
        if self.block_type:
            return (*self.shape[:-1], self.shape[-1] // BLOCK * self.block_type.nbytes)
        return self.layout.stored_shape if self.layout else self.shape

    @property
    def offset(self) -> int:
        return self.layout.offset if self.layout else 0

    @property
    def nbytes(self) -> int:
        """The size in device memory, with all padding and gaps."""
        return (self.offset + math.prod(self.stored_shape)) * self.numpy_type.itemsize

    def encoded(self, values: Array) -> Array:
        """Values as a tensor of blocks keeps them. Any other keeps them as they are."""
        if self.block_type is None:
            return values
        return _converted(self.block_type.encode, values, BLOCK).reshape(self.stored_shape)

    def decoded(self, kept: Array) -> Array:
        if self.block_type is None:
            return kept
        return _converted(self.block_type.decode, kept, self.block_type.nbytes).reshape(self.shape)


def _converted(convert: Callable[[Array], Array], given: Array, width: int) -> Array:
    blocks = given.reshape(-1, width)
    return np.concatenate(
        spread(lambda cut: convert(blocks[cut]), spans(len(blocks), TILE // BLOCK))
    )


def tiles(shape: Sequence[int], size: int = TILE) -> Iterator[Where]:
    """Cut an array into runs of at most `size` elements, each contiguous, in memory order."""
    steps = []
    for length in reversed(shape):
        steps.append(min(length, max(size, 1)))
        size //= length
    return itertools.product(*map(spans, shape, reversed(steps)))


def spans(length: int, step: int) -> list[slice]:
    return [slice(start, min(start + step, length)) for start in range(0, length, step)]


def is_reshape(given: tuple[int, ...], wanted: tuple[int, ...]) -> bool:
    """Whether one shape only merges neighbouring dimensions of the other, as a flat list does.
    A transposed tensor has the right size too, and must not get through."""
    cuts, other = ({1, *itertools.accumulate(shape, operator.mul)} for shape in (given, wanted))
    return math.prod(given) == math.prod(wanted) and (cuts <= other or other <= cuts)


def total_size(stored: Array) -> float:
    flat = stored.reshape(-1)
    return math.fsum(np.abs(widen(flat[tile])).sum() for tile in tiles(flat.shape))


def widen(stored: Array) -> Array:
    """A new float64 array of the same values."""
    return stored.astype(np.float64)

"""The storage types. All that Python knows of a type stands in its row of `TYPES`."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Any, Literal

import ml_dtypes
import numpy as np
from numpy.typing import NDArray
from pydantic import BeforeValidator

from opgauge.tensor.quantized import BLOCK_TYPES

_finfo: Any = ml_dtypes.finfo
_EXPONENT_BITS = np.int64(0x7FF << 52)


@dataclass(frozen=True)
class StorageType:
    numpy: np.dtype[Any]
    unwritten: int
    """32 bits that fill an output before a run. For floats they are quiet NaNs with a payload that
    no arithmetic makes, so that an element that was never written can be told from any other."""
    spellings: tuple[str, ...] = ()

    @cached_property
    def is_float(self) -> bool:
        return self.numpy.kind not in "iu"

    @cached_property
    def epsilon(self) -> float:
        """The step from 1 to the next value."""
        return float(_finfo(self.numpy).eps)

    @cached_property
    def tiny(self) -> float:
        """The smallest normal value. A device may flush what lies below to 0."""
        return float(_finfo(self.numpy).tiny)

    @cached_property
    def largest(self) -> float:
        return float(_finfo(self.numpy).max)

    @cached_property
    def range(self) -> tuple[int, int]:
        """The lowest and the highest value of an integer type."""
        return np.iinfo(self.numpy).min, np.iinfo(self.numpy).max

    def spacing(self, values: NDArray[Any]) -> NDArray[Any]:
        """The step between neighbouring values of this type, at each float64 value."""
        binade: NDArray[Any] = (values.view(np.int64) & _EXPONENT_BITS).view(np.float64)
        np.maximum(binade, self.tiny, out=binade)
        binade *= self.epsilon
        return binade


TYPES = {
    "f32": StorageType(np.dtype(np.float32), 0x7FDA5A5A, ("fp32", "float")),
    "f16": StorageType(np.dtype(np.float16), 0x7F5A7F5A, ("fp16", "half")),
    "bf16": StorageType(np.dtype(ml_dtypes.bfloat16), 0x7FDA7FDA),
    "i32": StorageType(np.dtype(np.int32), 0xA5C3A5C3),
    "u32": StorageType(np.dtype(np.uint32), 0xA5C3A5C3),
    "i8": StorageType(np.dtype(np.int8), 0xA5A5A5A5),
    "u8": StorageType(np.dtype(np.uint8), 0xA5A5A5A5),
}
FLOAT_TYPES = tuple(name for name, each in TYPES.items() if each.is_float)
F32 = TYPES["f32"]

_SPELLINGS = {
    spelling: name
    for name, each in TYPES.items()
    for spelling in (each.numpy.name, *each.spellings)
}


def _canonical(value: object) -> object:
    if not isinstance(value, str):
        return value
    spelling = value.strip().lower()
    return _SPELLINGS.get(spelling, spelling)


if TYPE_CHECKING:
    FloatType = str
    ElementType = str
else:
    FloatType = Annotated[Literal[FLOAT_TYPES], BeforeValidator(_canonical)]
    ElementType = Annotated[Literal[(*TYPES, *BLOCK_TYPES)], BeforeValidator(_canonical)]

"""Storage types, and the spellings that people use for them."""

from typing import Annotated, Any, Literal

import ml_dtypes
import numpy as np
from pydantic import BeforeValidator

NUMPY_TYPES: dict[str, np.dtype[Any]] = {
    "f32": np.dtype(np.float32),
    "f16": np.dtype(np.float16),
    "bf16": np.dtype(ml_dtypes.bfloat16),
    "i32": np.dtype(np.int32),
    "u32": np.dtype(np.uint32),
}

_SPELLINGS = {numpy_type.name: name for name, numpy_type in NUMPY_TYPES.items()} | {
    "fp32": "f32",
    "float": "f32",
    "fp16": "f16",
    "half": "f16",
}


def _canonical(value: object) -> object:
    if not isinstance(value, str):
        return value
    spelling = value.strip().lower()
    return _SPELLINGS.get(spelling, spelling)


FloatType = Annotated[Literal["f32", "f16", "bf16"], BeforeValidator(_canonical)]
ElementType = Annotated[Literal["f32", "f16", "bf16", "i32", "u32"], BeforeValidator(_canonical)]

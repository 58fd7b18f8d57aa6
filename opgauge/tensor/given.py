"""Tensors that a user supplies: nested lists, .npy files and raw bytes."""

import io
import math
import reprlib
from collections.abc import Callable
from tokenize import TokenError
from typing import Annotated, Any

import numpy as np
from pydantic import BeforeValidator, Field

from opgauge.base.errors import BadInput
from opgauge.base.models import Request
from opgauge.tensor.spec import Array, TensorSpec, is_reshape, tiles

ReadBlob = Callable[[str], bytes]

_NONFINITE = {"nan": "nan", "inf": "inf", "infinity": "inf", "-inf": "-inf", "-infinity": "-inf"}


class BlobRef(Request):
    """An uploaded tensor: a .npy file, or raw little-endian values of the tensor's type."""

    blob: str = Field(pattern=r"^[0-9a-f]{64}$")
    """The SHA-256 of the bytes, as `POST /api/v1/blobs` answered."""


def _tensor_value(value: object) -> object:
    """Brings a list into the one form that JSON can carry."""
    if isinstance(value, BlobRef | dict):
        return BlobRef.model_validate(value)
    if isinstance(value, str):
        raise ValueError("a tensor is a nested list or a blob; the service opens no paths")
    try:
        items = np.array(value, dtype=object, ndmin=1)
    except ValueError:
        raise ValueError("the nested lists are ragged") from None
    flat = items.reshape(-1)
    for place, item in enumerate(flat):
        if type(item) is not float or not math.isfinite(item):
            flat[place] = _number(item, place)
    return flat.reshape(items.shape).tolist()


def _number(item: object, place: int) -> float | str:
    if isinstance(item, list | tuple | np.ndarray):
        raise ValueError("the nested lists are ragged")
    if isinstance(item, np.generic):
        item = item.item()
    if isinstance(item, float):
        return item if math.isfinite(item) else str(item)
    if type(item) is int and item.bit_length() < 1024:
        return item
    if isinstance(item, str) and (spelling := item.strip().lower().lstrip("+")) in _NONFINITE:
        return _NONFINITE[spelling]
    raise ValueError(
        f'element {place} is {reprlib.repr(item)}: not a number, "nan", "inf" or "-inf"'
    )


TensorValue = Annotated[BlobRef | list[Any], BeforeValidator(_tensor_value)]


def read_tensor(value: list[Any] | bytes, spec: TensorSpec, field: str) -> Array:
    """An input comes back in its storage type, and expected values as precise as they came."""
    try:
        values = np.array(value, np.float64) if isinstance(value, list) else _decode(value, spec)
        if spec.block_type and values.dtype == np.uint8:
            if not is_reshape(values.shape, spec.stored_shape):
                raise ValueError(
                    f"got bytes in the shape {list(values.shape)}, but {spec.dtype} blocks take "
                    f"{list(spec.stored_shape)}"
                )
            return values.reshape(spec.stored_shape)
        if not is_reshape(values.shape, spec.shape):
            raise ValueError(
                f"got {values.size} elements in the shape {list(values.shape)}, but the tensor "
                f"has {spec.size} in the shape {list(spec.shape)}"
            )
        values = values.reshape(spec.shape)
        return values if spec.role == "output" and spec.is_float else _store(values, spec)
    except ValueError as error:
        raise BadInput(str(error), field) from None


def _decode(blob: bytes, spec: TensorSpec) -> Array:
    if not blob.startswith(np.lib.format.MAGIC_PREFIX):
        nbytes = spec.nbytes if spec.block_type else spec.size * spec.numpy_type.itemsize
        if len(blob) != nbytes:
            raise ValueError(
                f"the blob is no .npy file and has {len(blob)} bytes, but {spec.size} raw "
                f"{spec.dtype} values take {nbytes}"
            )
        return np.frombuffer(blob, spec.numpy_type)
    try:
        values: Array = np.load(io.BytesIO(blob), allow_pickle=False)
    except (ValueError, EOFError, MemoryError, OverflowError, SyntaxError, TokenError) as error:
        raise ValueError(f"the .npy file cannot be read: {error}") from None
    # NumPy saves a type that it has no name for as opaque bytes.
    if spec.numpy_type.kind == "V" and values.dtype == np.dtype(f"V{spec.numpy_type.itemsize}"):
        return values.view(spec.numpy_type)
    if values.dtype.kind not in "fiu":
        raise ValueError(f"the .npy file holds {values.dtype}, not real numbers")
    return values


def _store(values: Array, spec: TensorSpec) -> Array:
    if values.dtype == spec.numpy_type:
        return values
    if spec.block_type:
        if not (is_held := spec.block_type.holds(values)).all():
            raise ValueError(f"{spec.dtype} cannot hold {values[~is_held][0]:g}")
        return spec.encoded(values)
    flat = values.reshape(-1)
    stored = np.empty(spec.size, spec.numpy_type)
    with np.errstate(all="ignore"):
        for tile in tiles(flat.shape):
            part = flat[tile]
            stored[tile] = part
            lost = (
                np.isinf(stored[tile]) & ~np.isinf(part) if spec.is_float else stored[tile] != part
            )
            if lost.any():
                raise ValueError(f"{spec.dtype} cannot hold {part[lost][0]:g}")
    return stored.reshape(spec.shape)

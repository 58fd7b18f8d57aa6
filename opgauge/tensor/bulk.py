"""Copies and comparisons of large arrays, on all cores."""

import ctypes
from collections.abc import Iterator

import numpy as np

from opgauge.base.parallel import THREADS, spread
from opgauge.tensor.spec import Array, Where, tiles

_LEAST_SHARE_BYTES = 2 << 20
_memcmp = ctypes.CDLL(None).memcmp
_memcmp.argtypes = ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t


def copy_into(target: Array, source: Array) -> None:
    spread(lambda share: np.copyto(target[share], source[share]), _shares(target))


def contiguous(values: Array) -> Array:
    if values.flags.c_contiguous:
        return values
    copy_into(whole := np.empty(values.shape, values.dtype), values)
    return whole


def are_equal(a: Array, b: Array) -> bool:
    """Of integers of one shape and type."""
    return all(spread(lambda share: _have_same_bytes(a[share], b[share]), _shares(a)))


def _have_same_bytes(a: Array, b: Array) -> bool:
    if a.flags.c_contiguous and b.flags.c_contiguous:
        # NumPy would write a flag for each element, and take the GIL again to read them.
        return not _memcmp(a.ctypes.data, b.ctypes.data, a.nbytes)
    return np.array_equal(a, b)


def _shares(values: Array) -> Iterator[Where]:
    """About one for each thread, since each costs a turn at the GIL."""
    size = max(values.size // THREADS + 1, _LEAST_SHARE_BYTES // values.itemsize)
    return tiles(values.shape, size)

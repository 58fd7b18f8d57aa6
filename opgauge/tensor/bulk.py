"""Copies and comparisons of large arrays, on all cores."""

import numpy as np

from opgauge.base.parallel import spread
from opgauge.tensor.spec import Array, tiles

_SHARE_BYTES = 2 << 20


def copy_into(target: Array, source: Array) -> None:
    shares = tiles(target.shape, _SHARE_BYTES // target.itemsize)
    spread(lambda share: np.copyto(target[share], source[share]), shares)


def contiguous(values: Array) -> Array:
    if values.flags.c_contiguous:
        return values
    copy_into(whole := np.empty(values.shape, values.dtype), values)
    return whole


def are_equal(a: Array, b: Array) -> bool:
    shares = tiles(a.shape, _SHARE_BYTES // a.itemsize)
    return all(spread(lambda share: np.array_equal(a[share], b[share]), shares))

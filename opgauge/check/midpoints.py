"""Tells a small error from a store that may round either way, though both are within one step.

However a store rounds, it does not pick the values next to a midpoint to round the far way. A small
error before a store that rounds to nearest does.
"""

import math

import numpy as np

from opgauge.tensor.dtypes import StorageType
from opgauge.tensor.spec import Array

_MOST_CHANCE = 1e-9


def pushed_across(got: Array, wanted: Array, error: Array | float, storage: StorageType) -> Array:
    """The elements that were stored on the far side of a midpoint, if no store explains them."""
    step, size = storage.spacing(wanted), np.abs(wanted)
    is_far: Array = (np.abs(got - wanted) > step / 2 + error) & (size > storage.tiny)
    if not is_far.any():
        return is_far
    past = (size / step % 1 - 0.5) * step
    # A store may go by the sign and by the side, as one that rounds upward does.
    kind = 2 * (wanted > 0) + (past > 0)
    could_be = np.isin(kind, kind[is_far]) & (size > storage.tiny)
    could_be &= (np.abs(past) > error) & (np.abs(past) < step / 2 - error)
    # Values with the same digits are stored alike, and count once.
    digits = (np.unique((size / step)[x]) for x in (could_be, could_be & is_far))
    every, far = (np.abs(each % 1 - 0.5) / each for each in digits)
    as_near = np.count_nonzero(every <= far.max(initial=0))
    # Of as many elements drawn from them all, that each is as near to its midpoint.
    chance = math.prod((as_near - n) / (len(every) - n) for n in range(len(far)))
    return is_far & could_be & (chance < _MOST_CHANCE)

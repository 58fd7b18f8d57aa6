"""A float64 value with the distance that an honest f32 kernel may be from it."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from opgauge.tensor.spec import Array

Kind = Literal["f32", "i32", "u32", "bool"]
"""What a kernel computes in. Every float tensor is f32 once it is loaded."""

ULP = 2.0**-23
"""The largest relative step of f32. Vulkan may round either way, so one operation may cost it."""
TINY = 2.0**-126
"""Below this a device may flush to zero."""

INTEGER_RANGES = {"i32": (-(1 << 31), (1 << 31) - 1), "u32": (0, (1 << 32) - 1)}


@dataclass(frozen=True)
class Terms:
    """What a chain of additions was made of, since a compiler may add in any order."""

    count: int
    mass: Array
    error: Any


@dataclass(frozen=True)
class Estimate:
    value: Array
    """float64, int64 or bool, by kind."""
    error: Any = 0.0
    """Broadcasts to `value`. Infinity means that nothing is known, not even that it is a number."""
    terms: Terms | None = None

    @property
    def is_exact(self) -> bool:
        return not np.any(self.error)


def inexact(value: Array, carried: Any, ulps: Any, absolute: Any = 0.0) -> Estimate:
    """The result of an operation that is good to `ulps`, on top of what its operands carried."""
    reach = np.abs(value) + carried
    return Estimate(value, carried + absolute + ulps * ULP * reach + np.minimum(reach, TINY))


def rounded(value: Array, carried: Any) -> Estimate:
    """The result of a correctly rounded operation, which is exact where f32 can hold it."""
    result = inexact(value, carried, 1)
    if np.all(carried):
        return result
    held = (carried == 0) & (value.astype(np.float32) == value) & (np.abs(value) >= TINY)
    return Estimate(value, np.where(held, 0.0, result.error))


def wrapped(value: Array, error: Any, kind: Kind) -> Estimate:
    """An integer result, modulo 2**32."""
    value = value.astype(np.int32 if kind == "i32" else np.uint32).astype(np.int64)
    if np.any(error):
        lowest, highest = INTEGER_RANGES[kind]
        error = np.where((value - error >= lowest) & (value + error <= highest), error, np.inf)
    return Estimate(value, error)


def distance(a: Array, b: Array) -> Array:
    """`abs(a - b)`, but 0 between equal infinities or two NaNs, and infinite to a lone NaN."""
    gap: Array = np.abs(a - b)
    if np.isnan(gap).any():
        same = (a == b) | (np.isnan(a) & np.isnan(b))
        return np.where(same, 0.0, np.where(np.isnan(gap), np.inf, gap))
    return gap


def settled(result: Estimate, operands: list[Estimate]) -> Estimate:
    """Mends the error around infinities and NaNs, where the rules' own arithmetic breaks down.

    Such a value is certain, unless an operand might be zero or of the other sign.
    """
    if np.isfinite(np.sum(result.value) + np.sum(result.error)):
        return result
    doubt: Any = False
    for operand in operands:
        crosses_zero = (operand.error > 0) & (operand.error >= np.abs(operand.value))
        doubt = doubt | crosses_zero | np.isinf(operand.error)
    if_finite = np.where(np.isnan(result.error), np.inf, result.error)
    error = np.where(np.isfinite(result.value), if_finite, np.where(doubt, np.inf, 0.0))
    return Estimate(result.value, error, result.terms)

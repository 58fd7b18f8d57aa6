"""A float64 value with the distance that an honest kernel may be from it."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from opgauge.formula.arithmetic import TINY, ULP, Arithmetic
from opgauge.tensor.dtypes import TYPES
from opgauge.tensor.spec import Array

Kind = Literal["f32", "i32", "u32", "bool"]
"""What a kernel computes in. Every float tensor is f32 once it is loaded."""

# Above this, what a flush to zero costs is far below one rounding.
_FAR_FROM_TINY = 1e-20
_BEYOND_ANY_EXPONENT = 1000


@dataclass
class Terms:
    """What a chain of additions was made of, since a compiler may add in any order."""

    count: int
    mass: Array
    error: Any
    drift: Any = None
    """A sum or a matrix product may begin from a later term, which then goes through all of its
    roundings. This is their relative cost."""


@dataclass
class Estimate:
    value: Array
    """float64, int64 or bool, by kind."""
    error: Any = 0.0
    """Broadcasts to `value`. Infinity means that nothing is known, not even that it is a number."""
    terms: Terms | None = None
    least: Any = None
    """A floor above `value - error`: a variance can come out far too large, but not negative."""
    also_right: Callable[[Array], Array] | None = None
    """For indices, which are right or wrong whatever their distance: tells the right ones."""
    is_unchecked: Any = False
    """The indices that `also_right` can only hold to the row, since its values have no bound."""
    gross: Any = None
    """The sizes of a code and of its zero point together, which a kernel may sum apart."""
    _size: Any = field(default=None, init=False)

    @property
    def is_exact(self) -> bool:
        return not getattr(self.error, "ndim", 0) and not self.error

    @property
    def size(self) -> Any:
        # Not a cached_property, whose lock would hold up the other threads on Python 3.11.
        if self._size is None:
            self._size = np.abs(self.value)
        return self._size

    @property
    def mass(self) -> Any:
        """What it may add to a kernel's partial sums."""
        return self.size if self.gross is None else self.gross

    @property
    def low(self) -> Array:
        low: Array = self.value - self.error
        return low if self.least is None else np.fmax(low, self.least)

    @property
    def high(self) -> Array:
        high: Array = self.value + self.error
        return high

    def moved(self, move: Callable[[Array], Array], keeps_terms: bool = False) -> "Estimate":
        """With its elements picked or rearranged, which ends a chain of additions."""

        def along(part: Any) -> Any:
            return move(np.broadcast_to(part, self.value.shape)) if np.ndim(part) else part

        terms = None
        if (own := self.terms) and (keeps_terms or own.drift is not None):
            terms = Terms(own.count, *map(along, (own.mass, own.error, own.drift)))
        error, least, gross = map(along, (self.error, self.least, self.gross))
        return Estimate(move(self.value), error, terms, least, gross=gross)


def loaded(name: str, stored: Array, arithmetic: Arithmetic) -> Estimate:
    """The elements of a float input."""
    x = Estimate(stored.astype(np.float64))
    tiny = arithmetic.flushed_below("f16") if stored.dtype == np.float16 else TINY
    if not x.size.min() >= tiny and (flushed := (x.size < tiny) & (x.size > 0)).any():
        x.error = np.where(flushed, x.size, 0.0)
    has_open_values = not arithmetic.keeps_nonfinite or name in arithmetic.open_infinities
    if has_open_values and not math.isfinite(x.size.max()):
        is_open = np.isinf(x.value) if arithmetic.keeps_nonfinite else ~np.isfinite(x.value)
        return Estimate(np.where(is_open, 0.0, x.value), np.where(is_open, np.inf, x.error))
    return x


def inexact(value: Array, carried: Any, ulps: Any) -> Estimate:
    """The result of an operation that is good to `ulps`, on top of what its operands carried."""
    result = Estimate(value)
    error = result.size + carried
    flushed = None if result.size.min() > _FAR_FROM_TINY else np.minimum(error, TINY)
    error *= ulps * ULP
    error += carried
    result.error = error if flushed is None else error + flushed
    return result


def rounded(value: Array, carried: Any) -> Estimate:
    """The result of a correctly rounded operation, which is exact where f32 can hold it."""
    result = inexact(value, carried, 1)
    if np.min(carried) == 0:
        is_lost = (carried > 0) | (value.astype(np.float32) != value) | (result.size < TINY)
        result.error = result.error * is_lost
    return result


def narrowed(x: Estimate, arithmetic: Arithmetic, roundings: Any = 1) -> Estimate:
    """A value that the kernel may or may not keep in a narrow type."""
    reach, cost = x.size + x.error, roundings * arithmetic.narrowing
    lost = cost * reach + np.minimum(reach, arithmetic.tiny)
    overflows = reach > arithmetic.largest
    if arithmetic.is_of_hidden_scores and arithmetic.scores == "any":
        # Should such a score lead its row, this error overflows its exponential: so no bound.
        overflows &= lost < _BEYOND_ANY_EXPONENT
    lost = np.where(overflows, np.inf, lost)
    if np.min(x.error) == 0:
        is_held = (x.error == 0) & (x.size >= arithmetic.tiny)
        for dtype in arithmetic.kept_in:
            is_held &= x.value.astype(TYPES[dtype].numpy) == x.value
        lost = np.where(is_held, 0.0, lost)
    error = np.where(np.isfinite(x.value), x.error + lost, x.error)
    least = (
        None
        if x.least is None
        else np.maximum(x.least * (1 - cost) - arithmetic.tiny, x.low - lost)
    )
    return Estimate(x.value, error, x.terms, least, gross=x.gross)


def wrapped(value: Array, error: Any, dtype: str) -> Estimate:
    """An integer result, modulo the range of its type."""
    value = value.astype(TYPES[dtype].numpy).astype(np.int64)
    if np.any(error):
        lowest, highest = TYPES[dtype].range
        error = np.where((value - error >= lowest) & (value + error <= highest), error, np.inf)
    return Estimate(value, error)


def distance(a: Array, b: Array) -> Array:
    """`abs(a - b)`, but 0 between equal infinities or two NaNs, and infinite to a lone NaN."""
    gap: Array = np.abs(a - b)
    if np.isnan(gap).any():
        same = (a == b) | (np.isnan(a) & np.isnan(b))
        return np.where(same, 0.0, np.where(np.isnan(gap), np.inf, gap))
    return gap


def settled(result: Estimate, operands: list[Estimate], minds_signs: bool) -> Estimate:
    """Mends the error around infinities and NaNs, where the rules' own arithmetic breaks down.

    Such a value is certain, unless an operand is unknown, or might be zero or of the other sign
    in an operation that minds that.
    """
    if math.isfinite(result.value.sum() + np.add.reduce(result.error, None)):
        return result
    doubt: Any = False
    for operand in operands:
        doubt = doubt | np.isinf(operand.error)
        if minds_signs:
            doubt = doubt | (operand.error > 0) & (operand.error >= operand.size)
            # A kernel may skip a term whose weight is 0, and so never meet its NaN.
            doubt = doubt | (operand.value == 0) & np.isnan(sum(x.size for x in operands))
    if_finite = np.where(np.isnan(result.error), np.inf, result.error)
    error = np.where(np.isfinite(result.value), if_finite, np.where(doubt, np.inf, 0.0))
    return Estimate(result.value, error, result.terms, result.least)


def undefined(op: str, result: Estimate, operands: list[Estimate]) -> Any:
    """Where an operation divided by 0, or made a NaN of numbers."""
    if math.isfinite(result.value.sum()):
        return False
    is_odd = np.isnan(result.value) | (op == "divide" and operands[1].value == 0)
    return is_odd & ~np.isnan(sum(x.size for x in operands))

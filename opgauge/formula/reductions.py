"""Sums, moments, products and extremes, with errors that hold for any order of the operations.

A reduction takes `totals` of each block of its operand, `merged` joins the totals of neighbouring
blocks, and `result` reads the last. docs/conformance.md derives the rules.
"""

import math
from typing import Any

import numpy as np

from opgauge.formula.estimate import TINY, ULP, Arithmetic, Estimate, Kind, distance, wrapped
from opgauge.formula.graph import SUMS, Node
from opgauge.tensor.dtypes import F32
from opgauge.tensor.spec import Array

Totals = tuple[Array, ...]

_COMBINE: dict[str, np.ufunc] = {"prod": np.multiply, "max": np.maximum, "min": np.minimum}
# Roundings in a mean or a variance besides those of its sum: a division at 2.5 ulp, the
# subtraction and the square, Welford's update, the mean folded into a later bias.
_BESIDES_THE_SUM = 20
# A running mean's error grows along the row, so its root mean square is 1/sqrt(3) of the last.
_RUNNING_SHARE = 0.6


def totals(node: Node, x: Estimate) -> Totals:
    def over(values: Any, combine: np.ufunc = np.add) -> Array:
        reduced: Array = combine.reduce(
            np.broadcast_to(values, x.value.shape), node.axes, keepdims=True
        )
        return reduced

    if node.op not in SUMS:
        ends = (x.size * 1.0, x.size + x.error) if node.op == "prod" else (x.low, x.high)
        return tuple(over(part, _COMBINE[node.op]) for part in (x.value, *ends))
    total = over(x.value)
    count = np.full(total.shape, x.value.size / total.size)
    carried, moved = (count * 0 if x.is_exact else over(x.error**n) for n in (1, 2))
    deviations = x.value - total / count
    squares = over(np.square(deviations, out=deviations if np.ndim(deviations) else None))
    return (
        total,
        count,
        squares,
        over(x.size * 1.0 if node.kind != "f32" else x.size),
        carried,
        moved,
    )


def merged(node: Node, left: Totals, right: Totals) -> Totals:
    both = list(map(_COMBINE.get(node.op, np.add), left, right))
    if node.op in SUMS:
        (total_a, count_a, *_), (total_b, count_b, *_) = left, right
        both[2] += (total_a / count_a - total_b / count_b) ** 2 * count_a * count_b / both[1]
    return tuple(both)


def result(node: Node, found: Totals, arithmetic: Arithmetic) -> Estimate:
    count = math.prod(node.operands[0].shape[axis] for axis in node.axes)
    if node.op == "sum":
        return _sum(node.kind, count, found[0], found[3], found[4], arithmetic)
    if node.op in SUMS:
        return _moment(node.op, count, found, arithmetic)
    value, first, second = found
    if node.op != "prod":
        error = np.maximum(distance(first, value), distance(second, value))
    elif node.kind == "f32":
        growth = np.exp((count - 1) * (ULP + arithmetic.narrowing))
        error = np.where(np.isfinite(value), second * growth - first + np.minimum(second, TINY), 0)
    else:
        error = distance(first, second)
    return _finished(node.kind, value, error)


def cumulative_sum(node: Node, x: Estimate, arithmetic: Arithmetic) -> Estimate:
    (axis,) = node.axes
    counts = np.arange(1, node.shape[axis] + 1).reshape(-1, *[1] * (-1 - axis))
    parts = (x.value, x.size * 1.0, np.broadcast_to(x.error, x.value.shape))
    value, mass, carried = (np.cumsum(part, axis) for part in parts)
    # A parallel scan may get a prefix by subtracting an element from the next one.
    return _sum(node.kind, counts + 1, value, mass, carried, arithmetic)


def product_totals(a: Estimate, b: Estimate) -> Totals:
    """Of a matrix product, over a stretch of the inner axis. Those of all stretches are added."""
    mass = a.size.astype(float, copy=False) @ b.size.astype(float, copy=False)
    if a.value.dtype == np.float64 or mass.max() >= 2**53:
        value = a.value @ b.value
    else:
        # BLAS takes only floats, which hold these integers exactly.
        value = (a.value.astype(float) @ b.value.astype(float)).astype(np.int64)
    carried = np.zeros_like(mass)
    if not a.is_exact:
        carried += np.broadcast_to(a.error, a.value.shape) @ (b.size + b.error)
    if not b.is_exact:
        carried += a.size @ np.broadcast_to(b.error, b.value.shape)
    return value, mass, carried


def matrix_product(node: Node, found: Totals, arithmetic: Arithmetic) -> Estimate:
    value, mass, carried = found
    if node.kind == "f32":
        carried = carried + (ULP + arithmetic.narrowing + 2 * arithmetic.factor_error) * mass
    # Tensor cores truncate their additions.
    truncating = Arithmetic(arithmetic.kept_in, arithmetic.has_narrow_sums, truncates=True)
    return _sum(node.kind, node.operands[0].shape[-1], value, mass, carried, truncating)


def _sum(
    kind: Kind, count: Any, value: Array, mass: Array, carried: Array, arithmetic: Arithmetic
) -> Estimate:
    if kind != "f32":
        return _finished(kind, value, carried)
    # No partial sum is larger than that of all positive terms, or of all negative ones.
    largest = (mass + np.abs(value)) / 2 + carried
    error = carried + (count - 1) * arithmetic.adding * largest
    error = error + np.minimum(mass, count * arithmetic.tiny)
    if arithmetic.has_narrow_sums:
        error = np.where(largest > arithmetic.largest, np.inf, error)
    return _finished(
        kind, value, np.where(np.isfinite(value), error, np.where(carried == np.inf, carried, 0))
    )


def _moment(op: str, count: int, found: Totals, arithmetic: Arithmetic) -> Estimate:
    """The mean or the biased variance, by two passes in any order or by Welford's update."""
    total, _, squares, mass, carried, moved = found
    mean, variance = total / count, squares / count
    spread, tiny = np.sqrt(variance), arithmetic.tiny
    summing = math.expm1(min((count + _BESIDES_THE_SUM) * arithmetic.adding, 16))
    # Left to right is the worst order, and its partial sums hold half the row on average.
    partial_sums = np.minimum(np.abs(mean) + spread, np.abs(mean) + mass / count) / 2
    own_error = summing * partial_sums + arithmetic.narrowing * np.abs(mean)
    # Where a sum overflows, no result is more right than another.
    largest = arithmetic.largest if arithmetic.has_narrow_sums else F32.largest
    is_unknown = (carried == np.inf) | (mass > largest) & (mass < np.inf)
    if op == "mean":
        error = own_error + carried / count * (1 + summing) + np.minimum(mass / count, 2 * tiny)
        return Estimate(mean, np.where(is_unknown, np.inf, np.where(np.isfinite(mean), error, 0)))

    # A running mean's error enters Welford's variance at first order, but can erase only a
    # spread of a few ulp. That limit is what tells it from a one-pass variance.
    moved, drift = np.sqrt(moved / count), _RUNNING_SHARE * own_error
    growth = (1 + summing) * (1 + 3 * arithmetic.narrowing)
    least = np.maximum(spread - moved, 0)
    resolved = least / 2 - (ULP + 2 * arithmetic.narrowing) * np.abs(mean)
    least = np.maximum(least - drift, np.maximum(resolved, 0)) ** 2 / growth - 2 * tiny
    most = ((spread + moved + drift) ** 2 + own_error**2) * growth + 2 * tiny
    is_unknown |= (most * count > largest) & (most < np.inf)
    error = np.fmax(np.maximum(most - variance, variance - least), 0)
    return Estimate(variance, np.where(is_unknown, np.inf, error), least=np.maximum(least, 0))


def _finished(kind: Kind, value: Array, error: Array) -> Estimate:
    error = np.where(np.isnan(error), np.inf, error)
    if kind != "f32":
        return wrapped(value, error, kind)
    return Estimate(value, np.where(np.isfinite(value) | np.isinf(error), error, 0.0))

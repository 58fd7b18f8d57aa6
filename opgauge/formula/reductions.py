"""Sums, moments, products and extremes, with errors that hold for any order of the operations.

A reduction takes `totals` of each block of its operand, `merged` joins the totals of neighbouring
blocks, and `result` reads the last. docs/bounds.md derives the rules.
"""

import math
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from opgauge.formula import powers
from opgauge.formula.arithmetic import TINY, ULP, Arithmetic
from opgauge.formula.estimate import Estimate, Kind, Terms, distance, wrapped
from opgauge.formula.graph import MOVES, NOT_ELEMENTWISE, SUMS, Node, reachable
from opgauge.tensor.dtypes import F32
from opgauge.tensor.spec import Array

Totals = tuple[Array, ...]

_COMBINE: dict[str, np.ufunc] = {"prod": np.multiply, "max": np.maximum, "min": np.minimum}
_SCALED_OPERANDS = {"multiply": 2, "divide": 1}
# Roundings in a mean or a variance besides those of its sum: a division at 2.5 ulp, the
# subtraction and the square, Welford's update, the mean folded into a later bias.
_BESIDES_THE_SUM = 20
# A running mean's error grows along the row, so its root mean square is 1/sqrt(3) of the last.
_RUNNING_SHARE = 0.6
# On sparse data, whose terms are near 1, a smaller one counts as lost rather than as added.
_NEGLIGIBLE = 2.0**-40
# So does one that is 0 but for what a function such as log(1) is allowed to be off by.
_OFF_AT_ZERO = 2.0**-20
# Merging the moments of lanes rounds even where one of them has seen only zeros.
_MERGES = 44
# Welford's lanes may also be merged one after the other, and their means by a weighted average.
# Rows that must show n - 1 for n have no room for all the lanes of a work group.
_MOST_LANES, _FEW_LANES, _WEIGHTED_MERGES, _WIDEST_TELLING = 1024, 96, 180, 32_768
LANE_IMBALANCE = 0.85
"""In a sparse row, a lane's terms add up to at most this times the root of their squares' sum, on
average over the lanes."""
LONGEST_TAIL = 128
"""Sparse rows of moments keep up to this many terms at their very end, and balance any more."""


def sum_key(node: Node) -> object:
    """The same for a sum, a mean and a variance of the same values."""
    return node.operands, node.axes


def variance_key(node: Node) -> object:
    """The same for a variance and the mean that Welford's update would take with it."""
    return "var", sum_key(node)


def counts_among(roots: Iterable[Node]) -> frozenset[object]:
    """The `sum_key` of each sum of truth values. Not of one that is then scaled, since a kernel
    may scale each term instead."""
    nodes = reachable(roots)
    scaled = [x for node in nodes for x in node.operands[: _SCALED_OPERANDS.get(node.op, 0)]]
    sums = (x for x in nodes if x.op == "sum" and x.operands[0].op == "cast")
    counts = {x for x in sums if x.operands[0].operands[0].kind == "bool"}
    return frozenset(map(sum_key, counts - set(reachable(scaled, stop_at=NOT_ELEMENTWISE - MOVES))))


def shifted_exponent(total: Node) -> Node | None:
    """`x`, if this is the sum of `exp(x - max(x))`."""
    top = subtracted_maximum(total.operands[0]) if total.operands else None
    return top.operands[0] if top and top.axes == total.axes else None


def subtracted_maximum(term: Node) -> Node | None:
    """`max(x)`, if this is `exp(x - max(x))`."""
    match term:
        case Node(op="exp", operands=(Node(op="add", operands=(x, Node(op="negative") as minus)),)):
            (top,) = minus.operands
            return top if (top.op, top.operands) == ("max", (x,)) else None
    return None


def shifted_scores(x: Estimate, arithmetic: Arithmetic) -> Estimate:
    """Scores less their maximum, with the smaller error that the data were made for."""
    mass = np.fmin(x.terms.mass if x.terms else x.size, F32.largest)
    if arithmetic.scores == "exact":
        most = (3 * arithmetic.narrowing + 16 * ULP) * mass
        return Estimate(
            x.value, np.where(np.isinf(x.error), np.inf, np.fmin(x.error, most)), x.terms
        )
    # The largest shares its error with the maximum, but for one rounding unless it is a power of 2.
    is_power = np.abs(np.log2(mass) - np.rint(np.log2(mass))) < 1e-12
    rounding = (ULP + arithmetic.narrowing) * mass
    rounding = np.where(is_power | arithmetic.has_premise & (rounding > 1), 0.0, rounding)
    is_largest = (x.value == 0) & np.isfinite(x.error)
    return Estimate(x.value, np.where(is_largest, 0.0, x.error) + rounding)


def totals(node: Node, x: Estimate, arithmetic: Arithmetic) -> Totals:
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
    terms = count
    if sum_key(node) in arithmetic.sparse_sums:
        x, is_term = _terms(x)
        terms = over(is_term)
    carried, moved = (count * 0 if x.is_exact else over(x.error**n) for n in (1, 2))
    deviations = x.value - total / count
    squares = over(np.square(deviations, out=deviations if np.ndim(deviations) else None))
    return (
        total,
        count,
        squares,
        over(x.size * 1.0 if node.kind != "f32" else _summed(x)),
        carried,
        moved,
        terms,
    )


def _summed(x: Estimate) -> Any:
    """The sizes of a sum's terms. A zero point makes two sums, so it counts twice."""
    return x.size if x.gross is None else 2 * x.gross


def _terms(x: Estimate) -> tuple[Estimate, Array]:
    """Which elements cost a sum a rounding. The others may be lost, which is now in their error."""
    reach = x.mass + x.error
    is_term = ~((x.mass <= _NEGLIGIBLE) & (reach <= _OFF_AT_ZERO))
    lost = np.where(is_term, 0.0, reach)
    return Estimate(x.value, x.error + lost, gross=x.gross) if lost.any() else x, is_term


def merged(node: Node, left: Totals, right: Totals) -> Totals:
    both = list(map(_COMBINE.get(node.op, np.add), left, right))
    if node.op in SUMS:
        (total_a, count_a, *_), (total_b, count_b, *_) = left, right
        both[2] += (total_a / count_a - total_b / count_b) ** 2 * count_a * count_b / both[1]
    return tuple(both)


def result(node: Node, found: Totals, arithmetic: Arithmetic) -> Estimate:
    count = math.prod(node.operands[0].shape[axis] for axis in node.axes)
    if node.op == "sum":
        terms = np.minimum(found[6] + _BESIDES_THE_SUM, count)
        if sum_key(node) in arithmetic.exact_sums and count * arithmetic.adding <= 1:
            total = _sum(node.kind, 1, found[0], found[3], found[4], arithmetic)
            return _open_to_a_start(node, total, terms * arithmetic.adding)
        # A softmax's terms are positive, so only those flush whose own error allows for it.
        is_softmax = shifted_exponent(node) is not None
        total = _sum(node.kind, terms, found[0], found[3], found[4], arithmetic, not is_softmax)
        # However far its scores are off, the largest gives its sum a term of about 1.
        total.least = 0.5 if is_softmax else None
        if total.least and arithmetic.scores == "far":
            # The other terms are lost where their logarithm is added to so large a maximum.
            total.error = total.error + np.fmax(total.value - 1, 0)
        return _open_to_a_start(node, total, terms * arithmetic.adding)
    if node.op in SUMS:
        return _moment(node, count, found, arithmetic)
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
    if sum_key(node) in arithmetic.sparse_sums:
        x, is_term = _terms(x)
        counts = np.minimum(np.cumsum(is_term, axis) + _BESIDES_THE_SUM, counts)
    parts = (x.value, _summed(x) * 1.0, np.broadcast_to(x.error, x.value.shape))
    value, mass, carried = (np.cumsum(part, axis) for part in parts)
    # A parallel scan may get a prefix by subtracting an element from the next one.
    return _sum(node.kind, counts + 1, value, mass, carried, arithmetic)


def product_totals(node: Node, a: Estimate, b: Estimate, arithmetic: Arithmetic) -> Totals:
    """Of a matrix product, over a stretch of the inner axis. Those of all stretches are added."""
    mass = _as_aligned(a, arithmetic) @ _as_aligned(b, arithmetic)
    if a.value.dtype == np.float64 or mass.max() >= 2**53:
        value = a.value @ b.value
    else:
        # BLAS takes only floats, which hold these integers exactly.
        value = (a.value.astype(float) @ b.value.astype(float)).astype(np.int64)
    sparse: Totals = ()
    if sum_key(node) in arithmetic.sparse_sums:
        (a, in_a), (b, in_b) = _terms(a), _terms(b)
        terms = (in_a.astype(np.float32) @ in_b.astype(np.float32)).astype(float)
        # A kernel may take a zero point out after the sum, so a factor near 0 is not exact.
        typical = a.size.sum(-1, keepdims=True) * b.size.sum(-2, keepdims=True)
        counts = np.maximum(in_a.sum(-1, keepdims=True), in_b.sum(-2, keepdims=True))
        sparse = terms, typical / np.maximum(counts, 1)
    carried = np.zeros_like(mass)
    if not a.is_exact:
        carried += np.broadcast_to(a.error, a.value.shape) @ (b.size + b.error)
    if not b.is_exact:
        carried += a.size @ np.broadcast_to(b.error, b.value.shape)
    if math.isnan(mass.max()):
        # A kernel may skip a term whose weight is or may be 0, and so never meet its NaN.
        is_nan = np.isnan(b.value)
        met = (a.size > a.error) @ is_nan.astype(float) + np.isnan(a.value).any(-1, keepdims=True)
        is_open = is_nan.any(-2, keepdims=True) & (met == 0)
        for x, axis in ((a, -1), (b, -2)):
            is_unknown = np.isnan(x.value) & np.isinf(x.error)
            is_open = is_open | is_unknown.any(axis, keepdims=True)
        mass, carried = (np.where(is_open, np.inf, each) for each in (mass, carried))
    return value, mass, carried, *sparse


def _as_aligned(x: Estimate, arithmetic: Arithmetic) -> Array:
    size: Array = x.mass.astype(float, copy=False)
    least = arithmetic.least_factor
    return np.maximum(size, least * (size > 0)) if least else size


def matrix_product(node: Node, found: Totals, arithmetic: Arithmetic) -> Estimate:
    value, mass, carried, *sparse = found
    terms: Any = node.operands[0].shape[-1]
    if sparse:
        terms, mass = np.minimum(sparse[0] + _BESIDES_THE_SUM, terms), np.fmax(mass, sparse[1])
    if node.kind == "f32":
        carried = carried + (ULP + arithmetic.narrowing + 2 * arithmetic.factor_error) * mass
    # Tensor cores truncate their additions.
    truncating = replace(arithmetic, truncated=frozenset(("f32", *arithmetic.kept_in)))
    product = _sum(node.kind, terms, value, mass, carried, truncating)
    return _open_to_a_start(node, product, terms * truncating.adding)


def _open_to_a_start(node: Node, total: Estimate, drift: Any) -> Estimate:
    if node.kind == "f32":
        total.terms = Terms(2, total.size, total.error, drift)
    return total


def _sum(
    kind: Kind,
    count: Any,
    value: Array,
    mass: Array,
    carried: Array,
    arithmetic: Arithmetic,
    may_flush: bool = True,
) -> Estimate:
    if kind != "f32":
        return _finished(kind, value, carried)
    # No partial sum is larger than that of all positive terms, or of all negative ones.
    largest = (mass + np.abs(value)) / 2 + carried
    error = carried + (count - 1) * arithmetic.adding * largest
    error = error + np.minimum(mass, count * arithmetic.tiny * may_flush)
    if arithmetic.has_narrow_sums:
        error = np.where(largest > arithmetic.largest, np.inf, error)
    return _finished(
        kind, value, np.where(np.isfinite(value), error, np.where(carried == np.inf, carried, 0))
    )


def _moment(node: Node, count: int, found: Totals, arithmetic: Arithmetic) -> Estimate:
    """The mean or the biased variance, by two passes in any order or by Welford's update."""
    total, _, squares, mass, carried, moved, _ = found
    mean, variance = total / count, squares / count
    spread, tiny = np.sqrt(variance), arithmetic.tiny
    # Left to right is the worst order, and its partial sums hold half the row on average.
    partial_sums = np.minimum(np.abs(mean) + spread, np.abs(mean) + mass / count) / 2
    summing = _growth(count, arithmetic)
    own_error = summing * partial_sums
    if sum_key(node) in arithmetic.sparse_sums:
        of_mean, of_variance = _on_sparse_rows(node, count, found, partial_sums, arithmetic)
        own_error, summing = np.fmin(own_error, of_mean), np.fmin(summing, of_variance)
    own_error = own_error + arithmetic.narrowing * np.abs(mean)
    # Where a sum overflows, no result is more right than another.
    largest = arithmetic.largest if arithmetic.has_narrow_sums else F32.largest
    is_unknown = (carried == np.inf) | (mass > largest) & (mass < np.inf)
    if node.op == "mean":
        error = own_error + carried / count * (1 + summing) + np.minimum(mass / count, 2 * tiny)
        return Estimate(mean, np.where(is_unknown, np.inf, np.where(np.isfinite(mean), error, 0)))

    # A running mean's error enters Welford's variance at first order, but can erase only a
    # spread of a few ulp. That limit is what tells it from a one-pass variance.
    moved, drift = np.sqrt(moved / count), _RUNNING_SHARE * own_error
    growth = (1 + summing) * (1 + 3 * arithmetic.narrowing)
    if arithmetic.calls_pow:
        growth = growth * (1 + powers.of_a_variance(spread, count))
    least = np.maximum(spread - moved, 0)
    resolved = least / 2 - (ULP + 2 * arithmetic.narrowing) * np.abs(mean)
    least = np.maximum(least - drift, np.maximum(resolved, 0)) ** 2 / growth - 2 * tiny
    most = ((spread + moved + drift) ** 2 + own_error**2) * growth + 2 * tiny
    is_unknown |= (most * count > largest) & (most < np.inf)
    error = np.fmax(np.maximum(most - variance, variance - least), 0)
    return Estimate(variance, np.where(is_unknown, np.inf, error), least=np.maximum(least, 0))


def _on_sparse_rows(
    node: Node, count: int, found: Totals, partial_sums: Array, arithmetic: Arithmetic
) -> tuple[Array, Array]:
    """The mean's error, and the variance's relative one. A plain sum rounds only at the terms.
    Welford's update also rounds at each later zero, by as much as its lane's terms fail to cancel.
    """
    total, _, squares, mass, _, _, terms = found
    is_balanced, is_stretch = np.abs(total) < mass / 256, terms > LONGEST_TAIL
    is_norm = variance_key(node) in arithmetic.sparse_sums
    merges = _MERGES if not is_norm else _FEW_LANES if count <= _WIDEST_TELLING else _MOST_LANES
    running = arithmetic.adding * np.sqrt(squares / 3) * (is_balanced & is_stretch)
    of_mean = np.maximum(_growth(terms + merges, arithmetic) * partial_sums, running)
    # Each zero still adds its squared distance from a mean, which may be lost: from the row's
    # mean in a second pass, and from its lane's in Welford's update.
    lean = np.abs(total) / np.sqrt(squares * count)
    in_lanes = 2 * math.sqrt(arithmetic.adding) * (LANE_IMBALANCE + lean * math.sqrt(count))
    summing = _growth(terms + np.where(is_balanced, _MERGES, merges), arithmetic)
    summing += lean**2 + in_lanes * is_stretch
    if not arithmetic.has_premise:
        return np.where(is_stretch, of_mean, np.inf), np.where(is_stretch, summing, np.inf)
    of_level = _growth(_WEIGHTED_MERGES, arithmetic) * mass / count
    return np.where(is_norm & (lean > 1 / ULP), of_level, of_mean), summing


def _growth(additions: Any, arithmetic: Arithmetic) -> Any:
    return np.expm1(np.minimum((additions + _BESIDES_THE_SUM) * arithmetic.adding, 16))


def _finished(kind: Kind, value: Array, error: Array) -> Estimate:
    error = np.where(np.isnan(error), np.inf, error)
    if kind != "f32":
        return wrapped(value, error, kind)
    return Estimate(value, np.where(np.isfinite(value) | np.isinf(error), error, 0.0))

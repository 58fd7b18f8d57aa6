"""Reductions and cumsum, with an error that holds for any order of the operations."""

import math
from typing import Any

import numpy as np

from opgauge.formula.estimate import TINY, ULP, Estimate, Kind, distance, wrapped
from opgauge.formula.graph import Node
from opgauge.tensor.spec import Array, Where

_COMBINE: dict[str, np.ufunc] = {
    "sum": np.add,
    "prod": np.multiply,
    "max": np.maximum,
    "min": np.minimum,
}


class Accumulator:
    """Takes a reduction's operand block by block, in row-major order."""

    def __init__(self, node: Node) -> None:
        self._node = node
        self._axes: tuple[int, ...] = node.detail
        shape = node.operands[0].shape
        self._count = math.prod(shape[axis] for axis in self._axes)
        self._is_reduced = [axis in self._axes for axis in range(-len(shape), 0)]
        kept = [1 if gone else size for gone, size in zip(self._is_reduced, shape, strict=True)]
        value_type = np.float64 if node.kind == "f32" else np.int64
        self._totals = [np.empty(kept, value_type), np.empty(kept), np.empty(kept)]

    def add(self, block: Where, x: Estimate) -> None:
        combine = _COMBINE[self._node.op]
        cuts = list(zip(self._is_reduced, block, strict=True))
        place = tuple(slice(0, 1) if gone else cut for gone, cut in cuts)
        is_first = all(cut.start == 0 for gone, cut in cuts if gone)
        for total, term in zip(self._totals, _terms(self._node.op, x), strict=True):
            part = combine.reduce(term, axis=self._axes, keepdims=True)
            total[place] = part if is_first else combine(total[place], part)

    def result(self) -> Estimate:
        value, first, second = (total.reshape(self._node.shape) for total in self._totals)
        kind = self._node.kind
        if self._node.op == "sum":
            return _sum(kind, self._count, value, first, second)
        if self._node.op == "prod":
            return _product(kind, self._count, value, first, second)
        return _finished(kind, value, np.maximum(distance(first, value), distance(second, value)))


def cumulative_sum(node: Node, x: Estimate) -> Estimate:
    (axis,) = node.detail
    counts = np.arange(1, node.shape[axis] + 1).reshape(-1, *[1] * (-1 - axis))
    # A parallel scan may get a prefix by subtracting an element from the next one.
    return _sum(node.kind, counts + 1, *(np.cumsum(term, axis) for term in _terms("sum", x)))


def _terms(op: str, x: Estimate) -> tuple[Array, Array, Array]:
    """What is reduced: the value, and two things from which its error follows."""
    size = np.abs(x.value, dtype=np.float64)
    if op == "sum":
        return x.value, size, np.broadcast_to(x.error, size.shape)
    if op == "prod":
        return x.value, size, size + x.error
    return x.value, x.value - x.error, x.value + x.error


def _sum(kind: Kind, count: Any, value: Array, mass: Array, carried: Array) -> Estimate:
    if kind != "f32":
        return _finished(kind, value, carried)
    # No partial sum is larger than that of all positive terms, or of all negative ones.
    largest = (mass + np.abs(value)) / 2 + carried
    error = carried + (count - 1) * ULP / 2 * largest + np.minimum(mass, count * TINY)
    return _finished(kind, value, np.where(np.isfinite(value), error, carried))


def _product(kind: Kind, count: int, value: Array, least: Array, most: Array) -> Estimate:
    if kind != "f32":
        return _finished(kind, value, distance(least, most))
    error = most * np.exp((count - 1) * ULP) - least + np.minimum(most, TINY)
    return _finished(kind, value, np.where(np.isfinite(value), error, 0.0))


def _finished(kind: Kind, value: Array, error: Array) -> Estimate:
    error = np.where(np.isnan(error), np.inf, error)
    if kind != "f32":
        return wrapped(value, error, kind)
    return Estimate(value, np.where(np.isfinite(value) | np.isinf(error), error, 0.0))

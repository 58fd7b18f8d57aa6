"""Weighted means of two values. A kernel may take `(1 - t) a + t b`, `a + t (b - a)` as `mix` does,
or `b - (1 - t) (b - a)` as PyTorch does, whichever of them the formula has."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from opgauge.formula.arithmetic import ULP, Arithmetic
from opgauge.formula.estimate import Estimate
from opgauge.formula.graph import Node


def blends_among(nodes: Sequence[Node]) -> dict[Node, tuple[Node, Node, Node]]:
    """Each with its two values and the weight of either."""
    return {x: parts for x in nodes if x.kind == "f32" for parts in _readings(x)}


def in_any_form(x: Estimate, parts: Sequence[Estimate], arithmetic: Arithmetic) -> Estimate:
    """The weight, the difference and their product each round, and may overflow."""
    a, b, t = parts
    weight = np.maximum(t.size, np.abs(1 - t.value))
    reach = weight * (a.size + b.size)
    # With a fixed weight such as 0.001, narrow roundings from the far end would hide its term.
    rounding = ULP + (arithmetic.narrowing if t.value.ndim else 0)
    lost = 3 * rounding * np.where(np.isfinite(reach), reach, 0)
    if not np.max(reach) * 4 < arithmetic.largest:
        # No form has a term above the larger weight times a value or the difference.
        most = np.maximum(np.abs(b.value - a.value), np.maximum(a.size, b.size))
        most = (most + a.error + b.error) * np.maximum(weight + t.error, 1) * (1 + 3 * rounding)
        lost = np.where(np.isfinite(reach) & (most > arithmetic.largest), np.inf, lost)
    terms = x.terms and replace(x.terms, error=x.terms.error + lost)
    return replace(x, error=x.error + lost, terms=terms)


def _readings(node: Node) -> Iterator[tuple[Node, Node, Node]]:
    for left, right in _pairs(node, "add"):
        is_taken = right.op == "negative"
        for t, b in _pairs(right.operands[0] if is_taken else right, "multiply"):
            for minuend, subtrahend in _differences(b):
                if left is (minuend if is_taken else subtrahend):
                    yield minuend, subtrahend, t
            for rest, a in () if is_taken else _pairs(left, "multiply"):
                if _is_the_rest(rest, t):
                    yield a, b, t


def _is_the_rest(node: Node, t: Node) -> bool:
    """Whether this is `1 - t`."""
    if node.op == t.op == "constant":
        return bool(abs(node.detail.value + t.detail.value - 1) < 1e-12)
    return any(x is t and a.op == "constant" and a.detail.value == 1 for a, x in _differences(node))


def _differences(node: Node) -> list[tuple[Node, Node]]:
    return [(a, b.operands[0]) for a, b in _pairs(node, "add") if b.op == "negative"]


def _pairs(node: Node, op: str) -> Iterator[tuple[Node, Node]]:
    """The operands in both orders, if the node is this operation."""
    return itertools.permutations(node.operands if node.op == op else (), 2)

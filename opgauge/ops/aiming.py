"""Sizes for the terms of a sparse row, at which a 16-bit result shows an error far below its step.

Where a row gives few different results, none need lie next to a point where it rounds the other
way. So the formulas are tried on many rows of two or three sizes, with their sums a little off.
"""

from collections.abc import Mapping

import numpy as np

from opgauge.formula import elementwise
from opgauge.formula.arithmetic import Arithmetic
from opgauge.formula.estimate import Estimate
from opgauge.formula.graph import NOT_ELEMENTWISE, SUMS, Node, reachable
from opgauge.formula.reductions import sum_key
from opgauge.ops.sparse_rows import Rows
from opgauge.tensor.dtypes import TYPES, StorageType
from opgauge.tensor.spec import Array

Inputs = Mapping[str, Rows | float]
"""The rows that each input holds, or its one value."""

_TRIED = 1 << 14
# The rest of an error is left to the kernel's own roundings.
_SHARE = 0.85


@np.errstate(all="ignore")
def aimed(
    outputs: Mapping[Node, StorageType],
    inputs: Inputs,
    length: int,
    counts: tuple[int, ...],
    powers: tuple[tuple[float, float], ...],
    error: float,
) -> tuple[float, ...]:
    """A size for each count of terms, between those powers of two, at which sums that are off by
    this share move an output farthest. None, if the formulas need more than `inputs`."""
    nodes = reachable(outputs, stop_at=frozenset(["gather"]))
    ops = {x.op for x in nodes if _input_of(x) not in inputs}
    if ops & ({*NOT_ELEMENTWISE, "tensor", "index"} - {*SUMS, "max", "reshape"}):
        return ()
    low, high = np.transpose(powers)
    drawn = np.random.default_rng(0).uniform(low, high, (_TRIED, len(counts)))
    sizes = np.exp2(drawn).astype(TYPES["bf16"].numpy).astype(float)
    weights = np.array(counts)
    right, wrong = (
        _worked_out(nodes, inputs, sizes, weights * factor, length)
        for factor in (1, 1 + _SHARE * error)
    )
    steps = np.zeros(_TRIED)
    for node, storage in outputs.items():
        stored = wrong[node].astype(storage.numpy).astype(float)
        off = np.abs(stored - right[node]) / storage.spacing(np.abs(right[node]) * 1.0)
        steps = np.fmax(steps, off.max(-1) if off.ndim else 0)
    return tuple(sizes[steps.argmax()]) if steps.max() > 0.5 else ()


def _input_of(node: Node) -> str:
    read = node.operands[0] if node.op == "gather" else node
    return read.detail if read.op == "tensor" else ""


def _worked_out(
    nodes: list[Node], inputs: Inputs, sizes: Array, weights: Array, length: int
) -> dict[Node, Array]:
    """Each size stands for all its terms. Those of a variance cancel."""
    centred = {sum_key(node) for node in nodes if node.op == "var"}
    known: dict[Node, Array] = {}
    for node in nodes:
        held = inputs.get(_input_of(node))
        operands = [known[x] for x in node.operands if held is None]
        if node.op == "constant":
            value = node.detail.value
        elif isinstance(held, Rows):
            # An index hardly ever picks a term.
            value = held.value_of(sizes) if node.op == "tensor" else np.array([held.silent])
        elif held is not None:
            value = np.array([held])
        elif node.op in ("reshape", "max"):
            value = operands[0].max(-1, keepdims=True) if node.axes else operands[0]
        elif node.op in SUMS:
            terms = operands[0] ** 2 if node.op == "var" else operands[0]
            terms = terms * (node.op == "var" or sum_key(node) not in centred)
            value = (terms * weights).sum(-1, keepdims=True) / (1 if node.op == "sum" else length)
        else:
            estimates = list(map(Estimate, operands))
            value = elementwise.apply(
                node.op, node.kind, estimates, Arithmetic(), node.detail
            ).value
        known[node] = value
    return known

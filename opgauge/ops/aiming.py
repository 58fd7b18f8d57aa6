"""Sizes for the terms of a sparse row, at which a 16-bit result shows an error far below its step.

Where a row gives few different results, none need lie next to a point where it rounds the other
way. So the formulas are tried on many rows of two or three sizes, with their sums a little off.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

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

TRIED = 1 << 14
# The rest of an error is left to the kernel's own roundings.
_SHARE = 0.85


@dataclass(frozen=True)
class Model:
    """The formulas on one row, in which each size stands for all the terms that have it."""

    nodes: list[Node]
    inputs: Inputs
    length: int

    @np.errstate(all="ignore")
    def at(self, sizes: Mapping[str, Array], counts: Callable[[Node], Array]) -> dict[Node, Array]:
        """`counts` tells how often a sum takes each size. A size of 0 is a place without a term.
        The terms of a variance cancel."""
        centred = {sum_key(node) for node in self.nodes if node.op == "var"}
        known: dict[Node, Array] = {}
        for node in self.nodes:
            held = self.inputs.get(_input_of(node))
            operands = [known[x] for x in node.operands if held is None]
            if node.op == "constant":
                value = node.detail.value
            elif isinstance(held, Rows):
                # An index hardly ever picks a term.
                own = sizes[node.detail] if node.op == "tensor" else np.zeros(1)
                value = np.where(own, held.value_of(own), held.silent)
            elif held is not None:
                value = np.array([held])
            elif node.op in ("reshape", "max"):
                value = operands[0].max(-1, keepdims=True) if node.axes else operands[0]
            elif node.op in SUMS:
                terms = operands[0] ** 2 if node.op == "var" else operands[0]
                terms = terms * (node.op == "var" or sum_key(node) not in centred)
                value = (terms * counts(node)).sum(-1, keepdims=True)
                value /= 1 if node.op == "sum" else self.length
            else:
                estimates = list(map(Estimate, operands))
                value = elementwise.apply(
                    node.op, node.kind, estimates, Arithmetic(), node.detail
                ).value
            known[node] = value
        return known

    @np.errstate(all="ignore")
    def steps_off(
        self,
        outputs: Mapping[Node, StorageType],
        sizes: Mapping[str, Array],
        counts: Array,
        error: Array | float,
        only: Node | None = None,
    ) -> Array:
        """How far a stored output is from right, where the sums, or `only` one, are off by this
        share."""
        right = self.at(sizes, lambda _: counts)
        wrong = self.at(sizes, lambda x: counts * (1 + _SHARE * error * (only in (None, x))))
        steps: Array = np.zeros(TRIED)
        for node, storage in outputs.items():
            stored = wrong[node].astype(storage.numpy).astype(float)
            off = np.abs(stored - right[node]) / storage.spacing(np.abs(right[node]) * 1.0)
            steps = np.fmax(steps, off.max(-1) if off.ndim else 0)
        return steps


def model_of(roots: Iterable[Node], inputs: Inputs, length: int) -> Model | None:
    """None, if the formulas need more than `inputs`."""
    nodes = reachable(roots, stop_at=frozenset(["gather"]))
    ops = {x.op for x in nodes if _input_of(x) not in inputs}
    is_beyond = ops & ({*NOT_ELEMENTWISE, "tensor", "index"} - {*SUMS, "max", "reshape"})
    return None if is_beyond else Model(nodes, inputs, length)


def drawn_sizes(powers: Sequence[tuple[float, float]], seed: int = 0) -> Array:
    """Many choices of a size between each two powers of two. Any float type holds them."""
    low, high = np.transpose(powers)
    drawn = np.random.default_rng(seed).uniform(low, high, (TRIED, len(powers)))
    sizes: Array = np.exp2(drawn).astype(TYPES["bf16"].numpy).astype(float)
    return sizes


def aimed(
    outputs: Mapping[Node, StorageType],
    inputs: Inputs,
    length: int,
    counts: tuple[int, ...],
    powers: tuple[tuple[float, float], ...],
    error: float,
) -> tuple[float, ...]:
    """A size for each count of terms, between those powers of two, at which sums that are off by
    this share move an output farthest. Empty where there are none."""
    if (model := model_of(outputs, inputs, length)) is None:
        return ()
    sizes = drawn_sizes(powers)
    steps = model.steps_off(outputs, dict.fromkeys(inputs, sizes), np.array(counts), error)
    return tuple(sizes[steps.argmax()]) if steps.max() > 0.5 else ()


def _input_of(node: Node) -> str:
    read = node.operands[0] if node.op == "gather" else node
    return read.detail if read.op == "tensor" else ""

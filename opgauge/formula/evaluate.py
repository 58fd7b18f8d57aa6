"""Works references out in float64, a block at a time.

Each reduction is a stage of its own, whose small result is kept. What remains is element-wise
but for `cumsum`, whose axis a block never splits.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from opgauge.base import limits
from opgauge.base.errors import BadInput
from opgauge.formula import elementwise
from opgauge.formula.estimate import TINY, Estimate
from opgauge.formula.formulas import Formula
from opgauge.formula.graph import REDUCTIONS, Node, Shape, reachable
from opgauge.formula.reductions import Accumulator, cumulative_sum
from opgauge.tensor.spec import Array, Where, tiles

Piece = Callable[[], list[tuple[Formula, Where, Estimate]]]
"""Gives one block of some outputs' frames."""

_BLOCK_ELEMENTS = 1 << 16
_VALUES_IN_A_BLOCK = 1 << 21


@dataclass(frozen=True)
class _Stage:
    """Nodes that all broadcast to one shape."""

    nodes: list[Node]
    shape: Shape

    @property
    def scanned_axes(self) -> set[int]:
        return {axis for node in self.nodes if node.op == "cumsum" for axis in node.detail}

    @property
    def least_block(self) -> int:
        return math.prod(self.shape[axis] for axis in self.scanned_axes)

    def blocks(self) -> Iterator[Where]:
        scanned = self.scanned_axes
        is_whole = [axis in scanned for axis in range(-len(self.shape), 0)]
        rest = [1 if whole else size for whole, size in zip(is_whole, self.shape, strict=True)]
        room = min(_BLOCK_ELEMENTS, _VALUES_IN_A_BLOCK // len(self.nodes)) // self.least_block
        for tile in tiles(rest, room):
            cuts = zip(is_whole, self.shape, tile, strict=True)
            yield tuple(slice(0, size) if whole else cut for whole, size, cut in cuts)


def _stage(roots: Sequence[Node], shape: Shape) -> _Stage:
    return _Stage(reachable(roots, stop_at=REDUCTIONS), shape)


def _reduction_stages(formulas: Sequence[Formula]) -> dict[Node, _Stage]:
    nodes = reachable(formula.node for formula in formulas)
    return {n: _stage(n.operands, n.operands[0].shape) for n in nodes if n.op in REDUCTIONS}


def _output_stages(formulas: Sequence[Formula]) -> Iterator[tuple[list[Formula], _Stage]]:
    for frame in dict.fromkeys(formula.frame for formula in formulas):
        alike = [formula for formula in formulas if formula.frame == frame]
        yield alike, _stage([formula.node for formula in alike], frame)


def require_bounded_cost(formulas: Sequence[Formula], tensor_elements: int) -> None:
    """Refuses references whose time or memory would be out of proportion to their tensors."""
    reductions = _reduction_stages(formulas)
    stages = [*reductions.values(), *(stage for _, stage in _output_stages(formulas))]
    work = sum(len(stage.nodes) * math.prod(stage.shape) for stage in stages)
    most_work = limits.REFERENCE_WORK + limits.REFERENCE_OPERATIONS * tensor_elements
    held = sum(math.prod(node.shape) for node in reductions)
    held += max(len(stage.nodes) * stage.least_block for stage in stages)
    if work > most_work:
        raise BadInput(
            f"it takes {work} operations; the limit for these tensors is {most_work}", "reference"
        )
    if held > limits.REFERENCE_VALUES:
        raise BadInput(
            f"its reductions and cumsums hold {held} values at once; the limit is "
            f"{limits.REFERENCE_VALUES}",
            "reference",
        )


def pieces(formulas: Sequence[Formula], inputs: Mapping[str, Array]) -> Iterator[Piece]:
    evaluator = _Evaluator(inputs)
    for node, stage in _reduction_stages(formulas).items():
        evaluator.reduce(node, stage)
    for alike, stage in _output_stages(formulas):
        for block in stage.blocks():
            yield partial(evaluator.outputs, alike, stage, block)


class _Evaluator:
    def __init__(self, inputs: Mapping[str, Array]) -> None:
        self._inputs = inputs
        self._reduced: dict[Node, Estimate] = {}

    @np.errstate(all="ignore")
    def reduce(self, node: Node, stage: _Stage) -> None:
        accumulator = Accumulator(node)
        for block in stage.blocks():
            accumulator.add(block, self._evaluate(stage, block)[node.operands[0]])
        self._reduced[node] = accumulator.result()

    @np.errstate(all="ignore")
    def outputs(
        self, formulas: list[Formula], stage: _Stage, block: Where
    ) -> list[tuple[Formula, Where, Estimate]]:
        estimates = self._evaluate(stage, block)
        return [(formula, block, estimates[formula.node]) for formula in formulas]

    def _evaluate(self, stage: _Stage, block: Where) -> dict[Node, Estimate]:
        done: dict[Node, Estimate] = {}
        for node in stage.nodes:
            if node.op in REDUCTIONS:
                whole, part = self._reduced[node], _part(block, node.shape)
                done[node] = Estimate(whole.value[part], whole.error[part])
            elif node.op == "cumsum":
                done[node] = cumulative_sum(node, done[node.operands[0]])
            elif node.operands:
                done[node] = elementwise.apply(node.op, node.kind, [done[x] for x in node.operands])
            else:
                done[node] = self._leaf(node, _part(block, node.shape))
        return done

    def _leaf(self, node: Node, part: Where) -> Estimate:
        if node.op == "constant":
            constant: Estimate = node.detail
            return constant
        if node.op == "index":
            places = np.arange(*part[0].indices(node.shape[0]))
            return Estimate(places.reshape(-1, *node.shape[1:]))
        stored = self._inputs[node.detail][part]
        if node.kind != "f32":
            return Estimate(stored.astype(np.int64))
        value = stored.astype(np.float64)
        size = np.abs(value)
        flushed = (size < TINY) & (size > 0)
        return Estimate(value, np.where(flushed, size, 0.0) if flushed.any() else 0.0)


def _part(block: Where, shape: Shape) -> Where:
    """The share of a tensor that broadcasts into the block."""
    cuts = block[len(block) - len(shape) :]
    return tuple(cut if size > 1 else slice(0, 1) for cut, size in zip(cuts, shape, strict=True))

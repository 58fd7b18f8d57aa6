"""Blocks of a tensor, and which block of its operand a rearranged block comes from."""

import itertools
import math
from collections.abc import Callable, Iterator

import numpy as np

from opgauge.formula.graph import Node, Shape
from opgauge.tensor.spec import Array, Where

Block = tuple[range, ...]
Source = tuple[Block, Callable[[Array], Array]]
"""A block of the operand, and what makes the wanted block of its elements."""


def extent(block: Block) -> Shape:
    return tuple(map(len, block))


def slices(block: Block) -> Where:
    return tuple(slice(cut.start, cut.stop) for cut in block)


def replaced(block: Block, axis: int, cut: range) -> Block:
    return (*block[:axis], cut, *block[axis:][1:])


def part(block: Block, shape: Shape) -> Block:
    """The share of a tensor that broadcasts into the block."""
    cuts = block[len(block) - len(shape) :]
    return tuple(cut if size > 1 else range(1) for cut, size in zip(cuts, shape, strict=True))


def sliced(node: Node, block: Block) -> Source:
    picks = [whole[cut.start : cut.stop] for whole, cut in zip(node.detail, block, strict=True)]
    box = tuple(range(min(each[0], each[-1]), max(each[0], each[-1]) + 1) for each in picks)
    return box, lambda values: values[tuple(slice(None, None, each.step) for each in picks)]


def transposed(node: Node, block: Block) -> Source:
    box = tuple(block[node.detail.index(axis)] for axis in range(-len(block), 0))
    return box, lambda values: values.transpose(node.detail)


def reshaped(node: Node, block: Block) -> Source:
    """Each run of axes that the two shapes cut differently is covered by whole inner rows."""
    source = node.operands[0].shape
    box, spans, offsets = [range(1)] * len(source), [], []
    runs = list(_runs(source, node.shape))
    for old, new in runs:
        sizes, inner = [node.shape[a] for a in new], math.prod(source[a] for a in old)
        first, last = (
            int(np.ravel_multi_index([block[a][end] for a in new], sizes)) for end in (0, -1)
        )
        offset, span = 0, 1
        for axis in old:
            inner //= source[axis]
            lowest, highest = (end // inner % source[axis] for end in (first, last))
            box[axis] = range(source[axis]) if span > 1 else range(lowest, highest + 1)
            offset, span = offset + box[axis].start * inner, span * len(box[axis])
        spans.append(span)
        offsets.append(offset)

    def pick(values: Array) -> Array:
        values = values.reshape(spans)
        for place, (_, new) in enumerate(runs):
            if spans[place] > math.prod(len(block[a]) for a in new):
                grid = np.ix_(*(np.arange(block[a].start, block[a].stop) for a in new))
                flat = np.ravel_multi_index(grid, [node.shape[a] for a in new])
                values = np.take(values, np.ravel(flat) - offsets[place], place)
        return values.reshape(extent(block))

    return tuple(box), pick


def _runs(source: Shape, target: Shape) -> Iterator[tuple[list[int], list[int]]]:
    """The shortest runs of the two shapes' axes that hold the same elements."""
    ends = [list(itertools.accumulate(shape, int.__mul__)) for shape in (source, target)]
    for start, stop in itertools.pairwise(sorted({1} | set(ends[0]) & set(ends[1]))):
        old, new = ([a for a, end in enumerate(own) if start < end <= stop] for own in ends)
        yield old, new


SOURCES = {"slice": sliced, "transpose": transposed, "reshape": reshaped}

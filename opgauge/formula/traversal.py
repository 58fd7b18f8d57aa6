"""How a generated kernel walks over its outputs, and where that puts it in each operand."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import islice, pairwise

from opgauge.formula.formulas import Formula
from opgauge.formula.graph import Node, Shape, broadcast
from opgauge.formula.rows import VIEWS, RowReductions, is_leaf, needed, refusal, rows_of
from opgauge.tensor.spec import TensorSpec

Run = tuple[dict[Node, int], int]
"""Neighbouring axes as one: the operands that vary along it with their strides, and its size."""

# Vulkan promises room for only 32 arguments.
_MOST_NUMBERS = 8


@dataclass(frozen=True)
class Traversal:
    """The outputs' shape, with neighbouring axes merged wherever every operand allows it."""

    sizes: Shape
    axes: Mapping[Node, tuple[int, ...]]
    """The axes along which each tensor, view and `index()` varies."""
    views: Mapping[Node, tuple[int, ...]]
    """Where each view starts in its tensor, and then its stride along each of those axes."""
    arguments: dict[str, int]
    """The kernel's sizes and strides, by name."""
    numbers: Mapping[Node, str]
    """The constants that are the case's fields and sizes. They are arguments too."""
    rows: RowReductions | None
    outer: int
    """How many of the axes count rows."""

    def variables(self, specs: Mapping[str, TensorSpec]) -> dict[str, float]:
        """What the manifest reads. No tensor can hide a name that begins with an underscore."""
        named = self.arguments | {"largest": max(spec.size for spec in specs.values())}
        named["last"] = min(self.sizes[-1], 2**31)
        named |= {name: node.detail.value.item() for node, name in self.numbers.items()}
        return {f"_{name}": value for name, value in named.items()}


def traverse(formulas: Sequence[Formula], specs: Mapping[str, TensorSpec]) -> Traversal:
    """Raises BadInput for references that one generated kernel cannot compute."""
    if any(spec.layout or spec.block_type for spec in specs.values()):
        raise refusal("a generated kernel takes only the plain layout, and no blocks")
    rows = rows_of(formulas)
    nodes = needed((formula.node for formula in formulas), is_leaf)
    operands = list(filter(is_leaf, nodes))
    frame = rows.frame if rows else broadcast((), *(formula.frame for formula in formulas))
    cuts = [-len(frame), -rows.depth, 0] if rows else [-len(frame), 0]
    parts = [_runs(operands, frame, range(*ends)) for ends in pairwise(cuts)]
    # A single row or column is an axis all the same, so that its source is that of several.
    plain = [x for x in operands if x.op not in VIEWS]
    whole = [x for x in plain if all(x in xs for part in parts for xs, _ in part)]
    if rows and not parts[0]:
        parts[0] = [({x: 0 for x in whole if len(x.shape) == len(frame)}, 1)]
    parts[-1] = parts[-1] or [(dict.fromkeys(plain, 0), 1)]
    runs, outer = [run for part in parts for run in part], len(parts[0]) if rows else 0
    sizes = tuple(size for _, size in runs)
    axes = {x: tuple(axis for axis, (xs, _) in enumerate(runs) if x in xs) for x in operands}
    arguments = {"size": math.prod(sizes)}
    if rows:
        arguments = {"rows": math.prod(sizes[:outer]), "cols": math.prod(sizes[outer:])}
    arguments |= {f"size{axis}": size for axis, size in enumerate(sizes) if axis}
    views = {}
    for place, x in enumerate(operands):
        if x.op in VIEWS:
            views[x] = (_placement(x)[0], *(xs[x] for xs, _ in runs if x in xs))
            names = [f"start{place}", *(f"stride{place}_{axis}" for axis in axes[x])]
            arguments |= zip(names, views[x], strict=True)
    return Traversal(sizes, axes, views, arguments, _numbers(formulas, nodes), rows, outer)


def _runs(operands: Sequence[Node], frame: Shape, axes: range) -> list[Run]:
    strides = {x: _placement(x)[1] for x in operands if x.op in VIEWS}
    runs: list[Run] = []
    for axis in (axis for axis in axes if frame[axis] > 1):
        varying = [x for x in operands if len(x.shape) >= -axis and x.shape[axis] > 1]
        steps = {x: strides[x][axis] if x in strides else 0 for x in varying}
        size = frame[axis]
        if runs and runs[-1][0] == {x: step * size for x, step in steps.items()}:
            size *= runs.pop()[1]
        runs.append((steps, size))
    return runs


def _numbers(formulas: Sequence[Formula], nodes: Sequence[Node]) -> dict[Node, str]:
    """0 and 1 stay in the source, where the compiler can fold them."""
    numbers = formulas[-1].numbers if formulas else ()
    names = {abs(value): name for name, value in numbers if abs(value) not in (0, 1)}
    values = ((x, x.detail.value.item()) for x in nodes if x.op == "constant")
    found = (
        (x, f"{'minus_' * (value < 0)}{x.kind}_{names[abs(value)].lstrip('_')}")
        for x, value in values
        if abs(value) in names
    )
    return dict(islice(found, _MOST_NUMBERS))


def _placement(x: Node) -> tuple[int, list[int]]:
    """The start and the strides of a view. An axis of one element has stride 0."""
    if x.op == "tensor":
        return 0, [math.prod(x.shape[axis + 1 :]) * (n > 1) for axis, n in enumerate(x.shape)]
    start, strides = _placement(x.operands[0])
    if x.op == "transpose":
        return start, [strides[axis] for axis in x.detail]
    if x.op == "slice":
        cuts = list(zip(x.detail, strides, strict=True))
        start += sum(cut.start * stride for cut, stride in cuts)
        return start, [cut.step * stride * (len(cut) > 1) for cut, stride in cuts]
    if _long(x.shape) != _long(x.operands[0].shape):
        raise refusal("a generated kernel can reshape a tensor only before it is cut or turned")
    remaining = filter(None, strides)
    return start, [next(remaining) if size > 1 else 0 for size in x.shape]


def _long(shape: Shape) -> list[int]:
    return [size for size in shape if size > 1]

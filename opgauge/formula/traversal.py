"""How a generated kernel walks over its outputs, and where that puts it in each operand."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby

from opgauge.base.errors import BadInput
from opgauge.formula.formulas import Formula
from opgauge.formula.graph import NOT_ELEMENTWISE, Node, Shape, broadcast, reachable, shape_text
from opgauge.tensor.spec import TensorSpec

VIEWS = frozenset({"slice", "transpose", "reshape"})


@dataclass(frozen=True)
class Traversal:
    """The outputs' shape, with neighbouring axes merged wherever every operand allows it."""

    sizes: Shape
    axes: Mapping[Node, tuple[int, ...]]
    """The axes along which each tensor, view and `index()` varies."""
    views: Mapping[Node, tuple[int, ...]]
    """Where each view starts in its tensor, and then its stride along each of those axes."""
    arguments: dict[str, int]
    """The kernel's, by name."""

    def variables(self, specs: Mapping[str, TensorSpec]) -> dict[str, int]:
        """What the manifest reads. No tensor can hide a name that begins with an underscore."""
        named = self.arguments | {"largest": max(spec.size for spec in specs.values())}
        return {f"_{name}": value for name, value in named.items()}


def leaves(roots: Sequence[Node]) -> list[Node]:
    return [node for node in reachable(roots, VIEWS) if node.op in ("tensor", "index", *VIEWS)]


def traverse(formulas: Sequence[Formula], specs: Mapping[str, TensorSpec]) -> Traversal:
    """Raises BadInput for references that one element-wise kernel cannot compute."""
    if any(spec.layout for spec in specs.values()):
        raise _refusal("a generated kernel takes only the plain layout")
    for formula in formulas:
        _require_elementwise(formula, formulas[0])
    frame = broadcast((), *(formula.frame for formula in formulas))
    operands = leaves([formula.node for formula in formulas])

    def varying(axis: int) -> tuple[list[Node], int]:
        found = [x for x in operands if len(x.shape) >= -axis and x.shape[axis] > 1]
        return found, axis if any(x.op in VIEWS for x in found) else 0

    long_axes = [axis for axis in range(-len(frame), 0) if frame[axis] > 1]
    runs = [(xs, math.prod(frame[a] for a in run)) for (xs, _), run in groupby(long_axes, varying)]
    runs = runs or [([x for x in operands if x.op not in VIEWS], 1)]
    sizes = tuple(size for _, size in runs)
    axes = {x: tuple(axis for axis, (xs, _) in enumerate(runs) if x in xs) for x in operands}
    arguments = {"size": math.prod(sizes)} | {f"size{a}": n for a, n in enumerate(sizes) if a}
    views = {}
    for place, x in enumerate(operands):
        if x.op in VIEWS:
            start, strides = _placement(x)
            views[x] = (start, *filter(None, strides))
            names = [f"start{place}", *(f"stride{place}_{axis}" for axis in axes[x])]
            arguments |= zip(names, views[x], strict=True)
    return Traversal(sizes, axes, views, arguments)


def _placement(x: Node) -> tuple[int, list[int]]:
    """The start and the strides of a view. An axis of one element has stride 0."""
    if x.op == "tensor":
        return 0, [math.prod(x.shape[axis + 1 :]) * (n > 1) for axis, n in enumerate(x.shape)]
    if x.op not in VIEWS:
        raise _refusal("a generated kernel can slice, transpose and reshape only its inputs")
    start, strides = _placement(x.operands[0])
    if x.op == "transpose":
        return start, [strides[axis] for axis in x.detail]
    if x.op == "slice":
        cuts = list(zip(x.detail, strides, strict=True))
        start += sum(cut.start * stride for cut, stride in cuts)
        return start, [cut.step * stride * (len(cut) > 1) for cut, stride in cuts]
    if _long(x.shape) != _long(x.operands[0].shape):
        raise _refusal("a generated kernel can reshape a tensor only before it is cut or turned")
    remaining = filter(None, strides)
    return start, [next(remaining) if size > 1 else 0 for size in x.shape]


def _require_elementwise(formula: Formula, first: Formula) -> None:
    field = f"reference.{formula.name}"
    for node in reachable([formula.node]):
        if node.op in NOT_ELEMENTWISE - VIEWS:
            cause = "a kernel is generated only for an element-wise reference"
            raise _refusal(f"it takes a {node.op}, and {cause}", field)
    if (1,) * len(first.frame) + formula.frame != (1,) * len(formula.frame) + first.frame:
        shapes = f"{shape_text(formula.frame)} and {first.name} gives {shape_text(first.frame)}"
        raise _refusal(f"it gives {shapes}, but a generated kernel's outputs have one shape", field)


def _long(shape: Shape) -> list[int]:
    return [size for size in shape if size > 1]


def _refusal(cause: str, field: str = "reference") -> BadInput:
    return BadInput(f"{cause}; give the case a program, or the job a kernel", field)

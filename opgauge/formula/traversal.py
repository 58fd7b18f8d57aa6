"""How a generated kernel walks over its outputs, and where that puts it in each operand."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby

from opgauge.base.errors import BadInput
from opgauge.formula.formulas import Formula
from opgauge.formula.graph import NOT_ELEMENTWISE, Node, Shape, broadcast, reachable, shape_text
from opgauge.tensor.spec import TensorSpec


@dataclass(frozen=True)
class Traversal:
    """The outputs' shape, with neighbouring axes merged wherever every operand allows it."""

    sizes: Shape
    axes: Mapping[Node, tuple[int, ...]]
    """The axes along which each tensor and each `index()` varies."""

    @property
    def elements(self) -> int:
        return math.prod(self.sizes)

    def is_whole(self, leaf: Node) -> bool:
        return len(self.axes[leaf]) == len(self.sizes)


def leaves(roots: Sequence[Node]) -> list[Node]:
    return [node for node in reachable(roots) if node.op in ("tensor", "index")]


def traverse(formulas: Sequence[Formula], specs: Mapping[str, TensorSpec]) -> Traversal:
    """Raises BadInput for references that one element-wise kernel cannot compute."""
    for formula in formulas:
        _require_elementwise(formula, formulas[0])
    frame = broadcast((), *(formula.frame for formula in formulas))
    operands = leaves([formula.node for formula in formulas])
    names = [x.detail for x in operands if x.op == "tensor"]
    for name, spec in specs.items():
        if names.count(name) > 1 or spec.layout != "plain":
            raise BadInput(
                f"a generated kernel takes {name} only in one shape and the plain layout; "
                "give the case a program, or the job a kernel",
                "reference",
            )

    def varying(axis: int) -> list[Node]:
        return [x for x in operands if len(x.shape) >= -axis and x.shape[axis] > 1]

    long_axes = [axis for axis in range(-len(frame), 0) if frame[axis] > 1]
    runs = [(xs, math.prod(frame[a] for a in run)) for xs, run in groupby(long_axes, varying)]
    runs = runs or [(operands, 1)]
    return Traversal(
        tuple(size for _, size in runs),
        {x: tuple(axis for axis, (xs, _) in enumerate(runs) if x in xs) for x in operands},
    )


def _require_elementwise(formula: Formula, first: Formula) -> None:
    field = f"reference.{formula.name}"
    for node in reachable([formula.node]):
        if node.op in NOT_ELEMENTWISE:
            raise BadInput(
                f"it takes a {node.op}, and a kernel is generated only for an element-wise "
                "reference; give the case a program, or the job a kernel",
                field,
            )
    if _unpadded(formula.frame) != _unpadded(first.frame):
        raise BadInput(
            f"it gives {shape_text(formula.frame)} and {first.name} gives "
            f"{shape_text(first.frame)}, but the outputs of a generated kernel have one shape; "
            "split the case, or give it a program",
            field,
        )


def _unpadded(shape: Shape) -> Shape:
    return _unpadded(shape[1:]) if shape[:1] == (1,) else shape

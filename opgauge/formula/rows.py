"""The reductions of references that one kernel can compute a row at a time."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from opgauge.base.errors import BadInput
from opgauge.formula.formulas import Formula
from opgauge.formula.graph import NOT_ELEMENTWISE, SUMS, Node, Shape, reachable, shape_text

VIEWS = frozenset({"slice", "transpose", "reshape"})
ALONG_ROWS = SUMS | {"prod", "max", "min"}


@dataclass(frozen=True)
class RowReductions:
    """A row is the last `depth` axes of `frame`, and every reduction runs over one."""

    frame: Shape
    depth: int
    reductions: Sequence[Node]
    """Each after those that it needs."""
    per_row: frozenset[str]
    """The outputs that have one element for each row."""


def refusal(cause: str, field: str = "reference") -> BadInput:
    return BadInput(f"{cause}; give a kernel of your own", field)


def is_leaf(node: Node) -> bool:
    """Whether it is a tensor, a view of one or an `index()`."""
    while node.op in VIEWS and node.operands[0].op != "index":
        node = node.operands[0]
    return node.op in ("tensor", "index")


def needed(roots: Iterable[Node], is_given: Callable[[Node], bool]) -> list[Node]:
    """The nodes that `roots` need, operands first, without looking behind those that are given."""
    found: set[Node] = set()
    pending = list(roots)
    while pending:
        if (node := pending.pop()) not in found:
            found.add(node)
            pending += () if is_given(node) else node.operands
    return sorted(found, key=lambda node: node.position)


def sources(root: Node) -> list[Node]:
    """What an element-wise stretch starts from: leaves, and the results of other operations."""
    nodes = needed([root], lambda x: is_leaf(x) or x.op in NOT_ELEMENTWISE)
    return [x for x in nodes if is_leaf(x) or x.op in NOT_ELEMENTWISE]


def is_undefined(node: Node) -> bool:
    """Whether it is a constant for which any value is right, such as `i32(nan)`."""
    return node.op == "constant" and node.detail.error == math.inf


def scores_in(total: Node) -> Node | None:
    """`x`, if this is `sum(exp(x - max(x)))`."""
    match total.operands if total.op == "sum" else ():
        case [
            Node(op="exp", operands=(Node(op="add", operands=(x, Node(op="negative") as less)),))
        ]:
            if (less.operands[0].op, less.operands[0].operands) == ("max", (x,)):
                return x
    return None


def rows_of(formulas: Sequence[Formula]) -> RowReductions | None:
    """None for element-wise references. Raises BadInput where no kernel can be generated."""
    for formula in formulas:
        for node in reachable([formula.node]):
            if node.op in NOT_ELEMENTWISE - VIEWS - ALONG_ROWS:
                cause = "a kernel is generated only for element-wise steps and reductions of rows"
                name = "search" if node.op == "rank" else node.op
                raise refusal(f"it takes a {name}, and {cause}", f"reference.{formula.name}")
    reductions = [x for x in reachable(f.node for f in formulas) if x.op in ALONG_ROWS]
    if not reductions:
        for formula in formulas:
            _require_shape(formula, formulas[0].frame, f"{formulas[0].name} gives")
        return None
    first = reductions[0]
    frame, depth = first.operands[0].shape, -min(first.axes, default=0)
    if not depth or math.prod(first.shape[-depth:]) > 1:
        raise refusal("a generated kernel reduces only along the last axes")
    for node in reductions:
        if (node.operands[0].shape, node.shape, node.kind) != (frame, first.shape, "f32"):
            raise refusal("a generated kernel reduces only floats, all along the same rows")
        _require_no_moves(node.operands[0])
    per_row = frozenset(f.name for f in formulas if _is_per_row(f, first.shape, frame))
    for formula in formulas:
        if formula.name not in per_row:
            _require_shape(formula, frame, "the rows form")
    return RowReductions(frame, depth, reductions, per_row)


def _is_per_row(formula: Formula, kept: Shape, frame: Shape) -> bool:
    """`kept` is the shape of a reduction with its axes kept."""
    if math.prod(formula.frame) != math.prod(kept):
        return False
    parts = sources(formula.node)
    if len({x.shape for x in parts}) == 1 and all(_is_moved(x) for x in parts):
        # Without keepdims, the results are reshaped.
        return all(
            (x.op, x.operands[0].shape) == ("reshape", kept)
            and not any(map(_is_moved, sources(x.operands[0])))
            for x in parts
        )
    return _is_alike(formula.frame, kept) and kept != frame and not any(map(_is_moved, parts))


def _is_moved(node: Node) -> bool:
    return node.op in VIEWS and not is_leaf(node)


def _is_alike(a: Shape, b: Shape) -> bool:
    return (1,) * len(b) + a == (1,) * len(a) + b


def _require_no_moves(root: Node) -> None:
    if any(map(_is_moved, sources(root))):
        cause = "a generated kernel can slice, transpose and reshape only its inputs"
        raise refusal(f"{cause} (a reduction keeps its axes with keepdims=True)")


def _require_shape(formula: Formula, frame: Shape, whose: str) -> None:
    _require_no_moves(formula.node)
    if not _is_alike(formula.frame, frame):
        shapes = f"{shape_text(formula.frame)} and {whose} {shape_text(frame)}"
        cause = f"it gives {shapes}, but a generated kernel's outputs have one shape"
        raise refusal(cause, f"reference.{formula.name}")

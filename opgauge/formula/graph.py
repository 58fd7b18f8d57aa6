"""References as one typed graph, in which equal subexpressions are one node."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from opgauge.base import limits
from opgauge.formula import elementwise
from opgauge.formula.arithmetic import Arithmetic
from opgauge.formula.estimate import Estimate, Kind
from opgauge.tensor.dtypes import F32, TYPES

Shape = tuple[int, ...]

SUMS = frozenset({"sum", "mean", "var"})
REDUCTIONS = SUMS | {"prod", "max", "min", "rank"}
MOVES = frozenset({"slice", "reshape", "transpose", "concatenate", "gather"})
NOT_ELEMENTWISE = REDUCTIONS | MOVES | {"cumsum", "matmul"}
FLOAT_FUNCTIONS = frozenset(
    {"sqrt", "rsqrt", "exp", "exp2", "log", "log2", "sin", "cos", "atan", "tanh", "erf"}
    | {"gelu", "gelu_tanh", "floor", "ceil", "round", "trunc", "isnan", "isinf"}
)
_ON_FLOATS = FLOAT_FUNCTIONS | {"divide", "pow"}
_ON_BITS = frozenset({"and", "or", "xor", "not"})
_DEEPEST = 24
_TESTS = frozenset({"less", "less_equal", "equal", "isnan", "isinf"})


@dataclass(frozen=True, eq=False)
class Node:
    position: int
    """Operands come before their users."""
    op: str
    operands: tuple["Node", ...]
    kind: Kind
    shape: Shape
    detail: Any = None
    """A tensor's name, a constant's Estimate, a conversion's storage type, or what else the op
    needs, such as the axis of a gather. Axes count from the end."""
    axes: tuple[int, ...] = ()
    """Those of the first operand along which it is reduced or scanned."""
    depth: int = 0
    """How many operations that are not element-wise lie one behind the other, up to this one."""


Operand = Node | int
"""A whole number takes the kind of what it meets, as in NumPy."""


def shape_text(shape: Shape) -> str:
    return "x".join(map(str, shape)) or "a single number"


def reachable(roots: Iterable[Node], stop_at: frozenset[str] = frozenset()) -> list[Node]:
    """The nodes that `roots` need, operands first, without looking behind the ops `stop_at`."""
    found: set[Node] = set()
    pending = list(roots)
    while pending:
        node = pending.pop()
        if node not in found:
            found.add(node)
            if node.op not in stop_at:
                pending += node.operands
    return sorted(found, key=lambda node: node.position)


def inputs_of(roots: Iterable[Node], stop_at: frozenset[str] = frozenset()) -> set[str]:
    """The names of the tensors that are `reachable`."""
    return {node.detail for node in reachable(roots, stop_at) if node.op == "tensor"}


class Graph:
    """Makes nodes. Raises ValueError where kinds or shapes do not fit."""

    def __init__(self) -> None:
        self._nodes: dict[object, Node] = {}

    def tensor(self, name: str, kind: Kind, shape: Shape) -> Node:
        return self.node("tensor", (), kind, shape, name)

    def index(self, shape: Shape) -> Node:
        """Counts along the first axis of `shape`; the others have size 1."""
        if shape[0] > TYPES["i32"].range[1]:
            raise ValueError(f"an axis of {shape[0]} elements is too long for an i32 index")
        return self.node("index", (), "i32", shape)

    def number(self, value: float) -> Node:
        if math.isfinite(value) and abs(value) > F32.largest * (1 + F32.epsilon / 4):
            raise ValueError(f"{value:g} is beyond f32; write inf for infinity")
        held = float(np.float32(value))
        error = abs(held - value) if math.isfinite(value) else 0.0
        return self._constant(Estimate(np.asarray(float(value)), error), "f32")

    def truth(self, value: bool) -> Node:
        return self._constant(Estimate(np.asarray(value)), "bool")

    def cast(self, x: Operand, kind: Kind) -> Node:
        if isinstance(x, int):
            return self._whole_number(x, kind)
        if x.kind == kind:
            return x
        if kind == "bool":
            return self.apply("not", self.apply("equal", x, 0))
        return self._operation("cast", (x,), kind)

    def convert(self, x: Operand, dtype: str) -> Node:
        """To the values of a storage type, in the kind that holds them."""
        kind = kind_of(dtype)
        if dtype == kind:
            return self.cast(x, kind)
        node = self.cast(x, kind if kind == "f32" else common_kind([x, 0]))
        return self._operation("cast", (node,), kind, dtype)

    def apply(self, op: str, *operands: Operand) -> Node:
        """An element-wise operation, on operands brought to one kind."""
        kind = "f32" if op in _ON_FLOATS else common_kind(operands)
        if kind == "f32" and (op in _ON_BITS or op.endswith("shift")):
            raise ValueError(
                "& | ^ ~ << >> take integers or conditions; put each comparison in "
                "parentheses, and write a power as **"
            )
        if kind == "bool" and op not in _ON_BITS:
            kind = "i32"
        nodes = tuple(self.cast(operand, kind) for operand in operands)
        return self._operation(op, nodes, "bool" if op in _TESTS else kind)

    def where(self, condition: Operand, a: Operand, b: Operand) -> Node:
        kind = common_kind((a, b))
        operands = (self.cast(condition, "bool"), self.cast(a, kind), self.cast(b, kind))
        return self._operation("where", operands, kind)

    def along(self, op: str, x: Node, axes: tuple[int, ...], detail: object = None) -> Node:
        """A reduction, which keeps its axes at size 1, or with `cumsum` a scan."""
        x = self.cast(x, "f32" if op in ("mean", "var") else common_kind([x, 0]))
        gone = () if op == "cumsum" else axes
        shape = tuple(1 if a in gone else x.shape[a] for a in range(-len(x.shape), 0))
        return self.node(op, (x,), x.kind, shape, detail, axes)

    def reshape(self, x: Node, shape: Shape) -> Node:
        if x.op == "reshape":
            x = x.operands[0]
        if x.op == "index" and shape[:1] == x.shape[:1]:
            return self.index(shape)
        if x.op == "tensor":
            return self.tensor(x.detail, x.kind, shape)
        return x if x.shape == shape else self.node("reshape", (x,), x.kind, shape)

    def _whole_number(self, value: int, kind: Kind) -> Node:
        if kind == "f32":
            return self.number(value)
        if kind == "bool":
            return self.truth(value != 0)
        lowest, highest = TYPES[kind].range
        if not lowest <= value <= highest:
            raise ValueError(f"{value} does not fit {kind}; convert it, or write it as a float")
        return self._constant(Estimate(np.asarray(value, np.int64)), kind)

    def _operation(
        self, op: str, operands: tuple[Node, ...], kind: Kind, dtype: str | None = None
    ) -> Node:
        if all(operand.op == "constant" for operand in operands):
            with np.errstate(all="ignore"):
                known = [operand.detail for operand in operands]
                folded = elementwise.apply(op, kind, known, Arithmetic(), dtype)
            return self._constant(Estimate(np.asarray(folded.value), float(folded.error)), kind)
        shape = broadcast(*(operand.shape for operand in operands))
        return self.node(op, operands, kind, shape, dtype)

    def _constant(self, estimate: Estimate, kind: Kind) -> Node:
        key = (kind, repr(estimate.value.item()), estimate.error)
        return self._intern(key, Node(len(self._nodes), "constant", (), kind, (), estimate))

    def node(
        self,
        op: str,
        operands: tuple[Node, ...],
        kind: Kind,
        shape: Shape,
        detail: object = None,
        axes: tuple[int, ...] = (),
    ) -> Node:
        depth = max((x.depth for x in operands), default=0) + (op in NOT_ELEMENTWISE)
        if depth > _DEEPEST or len(shape) > 2 * limits.RANK:
            raise ValueError(
                f"a reference may chain {_DEEPEST} reductions and moves, in {2 * limits.RANK} axes"
            )
        node = Node(len(self._nodes), op, operands, kind, shape, detail, axes, depth)
        return self._intern((op, operands, kind, shape, detail, axes), node)

    def _intern(self, key: object, node: Node) -> Node:
        known = self._nodes.setdefault(key, node)
        if len(self._nodes) > limits.REFERENCE_OPERATIONS:
            raise ValueError(
                f"the references of a case may hold {limits.REFERENCE_OPERATIONS} operations"
            )
        return known


def kind_of(dtype: str) -> Kind:
    return "f32" if TYPES[dtype].is_float else "u32" if dtype == "u32" else "i32"


def common_kind(operands: Iterable[Operand]) -> Kind:
    operands = list(operands)
    kinds = {operand.kind for operand in operands if isinstance(operand, Node)}
    if "f32" in kinds:
        return "f32"
    if {"i32", "u32"} <= kinds:
        raise ValueError("i32 meets u32; convert one of them with i32() or u32()")
    if "u32" in kinds:
        return "u32"
    return "bool" if all(isinstance(x, Node) and x.kind == "bool" for x in operands) else "i32"


def broadcast(*shapes: Shape) -> Shape:
    """As NumPy's, which raises once the sizes multiply past 2**63."""
    result = []
    for axis in range(-max(map(len, shapes)), 0):
        sizes = {shape[axis] for shape in shapes if len(shape) >= -axis} - {1}
        if len(sizes) > 1:
            names = " and ".join(shape_text(shape) for shape in shapes if shape)
            raise ValueError(
                f"shapes {names} do not broadcast (a reduction keeps its axis with keepdims=True)"
            )
        result.append(max(sizes, default=1))
    return tuple(result)

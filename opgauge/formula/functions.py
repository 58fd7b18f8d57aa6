"""The operators and the primitive functions of the reference language."""

import ast
import math
import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

from opgauge.formula.estimate import Kind
from opgauge.formula.graph import FLOAT_FUNCTIONS, Graph, Node, Operand, common_kind

Value = Operand | tuple[int, ...] | None
"""What an expression gives. Tuples and None only name axes."""

_LARGEST_WHOLE_NUMBER = 1 << 64

_OPERATORS: dict[type[ast.operator], tuple[str, Callable[[int, int], int]]] = {
    ast.Add: ("add", operator.add),
    ast.Mult: ("multiply", operator.mul),
    ast.FloorDiv: ("floor_divide", operator.floordiv),
    ast.Mod: ("remainder", operator.mod),
    ast.BitAnd: ("and", operator.and_),
    ast.BitOr: ("or", operator.or_),
    ast.BitXor: ("xor", operator.xor),
    ast.LShift: ("left_shift", lambda value, places: value << min(places, 65)),
    ast.RShift: ("right_shift", operator.rshift),
}


def operand(value: Value) -> Operand:
    if value is None or isinstance(value, tuple):
        raise ValueError(f"{value} is not a number or a tensor; None and tuples only name axes")
    return value


def whole_number(value: int) -> int:
    if abs(value) > _LARGEST_WHOLE_NUMBER:
        raise ValueError("a whole number may be up to 2**64; write a larger one as a float")
    return value


def within(place: int, length: int) -> int:
    if not -length <= place < length:
        raise ValueError(f"[{place}] is out of range for {length} items")
    return place % length


def negative(graph: Graph, x: Operand) -> Operand:
    return -x if isinstance(x, int) else graph.apply("negative", x)


def binary(graph: Graph, symbol: ast.operator, a: Operand, b: Operand) -> Operand:
    if isinstance(symbol, ast.Sub):
        subtrahend = b if isinstance(a, int) and isinstance(b, int) else _like(graph, b, a)
        return binary(graph, ast.Add(), a, negative(graph, subtrahend))
    if isinstance(symbol, ast.Div):
        return graph.apply("divide", a, b)
    if isinstance(symbol, ast.Pow):
        return _power(graph, a, b)
    if type(symbol) not in _OPERATORS:
        raise ValueError("there is no @; write a contraction as sum(a * b, axis=...)")
    op, on_whole_numbers = _OPERATORS[type(symbol)]
    if isinstance(a, int) and isinstance(b, int):
        return whole_number(on_whole_numbers(a, b))
    if op in ("floor_divide", "remainder") and common_kind((a, b)) == "f32":
        quotient = graph.apply("floor", graph.apply("divide", a, b))
        if op == "floor_divide":
            return quotient
        return binary(graph, ast.Sub(), a, graph.apply("multiply", b, quotient))
    return graph.apply(op, a, b)


def compare(graph: Graph, symbol: ast.cmpop, a: Operand, b: Operand) -> Node:
    match symbol:
        case ast.Lt() | ast.LtE():
            return graph.apply("less" if isinstance(symbol, ast.Lt) else "less_equal", a, b)
        case ast.Gt() | ast.GtE():
            return graph.apply("less" if isinstance(symbol, ast.Gt) else "less_equal", b, a)
        case ast.Eq():
            return graph.apply("equal", a, b)
        case ast.NotEq():
            return graph.apply("not", graph.apply("equal", a, b))
    raise ValueError("the comparisons are < <= > >= == !=")


def pick(graph: Graph, choices: list[Operand], position: Operand) -> Node:
    """`choices[position]`. Any position but those before the last gives the last."""
    if common_kind([position]) == "f32":
        raise ValueError("a list is indexed by an integer; convert with i32()")
    if isinstance(position, int):
        position = within(position, len(choices))
    kind = common_kind(choices)
    chosen = graph.cast(choices[-1], kind)
    for place in reversed(range(len(choices) - 1)):
        chosen = graph.where(graph.apply("equal", position, place), choices[place], chosen)
    return chosen


def _like(graph: Graph, x: Operand, other: Operand) -> Node:
    return graph.cast(x, common_kind((x, other, 0)))


def _power(graph: Graph, a: Operand, b: Operand) -> Operand:
    if isinstance(b, int) and 0 <= b <= 64:
        if isinstance(a, int):
            return whole_number(a**b)
        if b in (1, 2) or (b and a.kind != "f32"):
            return reduce(partial(graph.apply, "multiply"), [a] * b)
    return graph.apply("pow", a, b)


def _axes(x: Node, axis: Value) -> tuple[int, ...]:
    rank = len(x.shape)
    if isinstance(axis, Node):
        raise ValueError("axis must be a whole number, or a tuple of them")
    named = range(rank) if axis is None else (axis,) if isinstance(axis, int) else axis
    for one in named:
        if not -rank <= one < rank:
            raise ValueError(f"axis {one} is out of range for {rank} dimensions")
    axes = tuple(sorted({one % rank - rank for one in named}))
    if len(axes) < len(named):
        raise ValueError(f"{axis} names an axis twice")
    return axes


def _tensor(graph: Graph, x: Value) -> Node:
    return graph.cast(operand(x), common_kind([operand(x)]))


def _reduce(op: str, graph: Graph, /, x: Value, axis: Value = None, keepdims: Value = 0) -> Node:
    if isinstance(keepdims, Node) and keepdims.op == "constant":
        keepdims = int(keepdims.detail.value != 0)
    if not isinstance(keepdims, int):
        raise ValueError("keepdims must be True or False")
    node = _tensor(graph, x)
    return graph.along(op, node, _axes(node, axis), bool(keepdims))


def _extreme(
    op: str, graph: Graph, /, x: Value, *others: Value, axis: Value = None, keepdims: Value = 0
) -> Value:
    """`max(a, b)` as in a kernel, `max(x, axis=1)` as in NumPy."""
    if not others:
        return _reduce(op, graph, x, axis, keepdims)
    if axis is not None or keepdims or not isinstance(others[0], Node):
        raise ValueError(
            f"{op}(x, n) could mean two things; write {op}imum(x, n) or {op}(x, axis=n)"
        )
    return reduce(partial(graph.apply, f"{op}imum"), map(operand, (x, *others)))


def _cumsum(graph: Graph, /, x: Value, axis: Value = None) -> Node:
    node = _tensor(graph, x)
    axes = _axes(node, axis)
    if len(axes) != 1:
        raise ValueError("cumsum runs along one axis, such as axis=-1")
    return graph.along("cumsum", node, axes, keepdims=True)


def _size(graph: Graph, /, x: Value, axis: Value = None) -> int:
    node = _tensor(graph, x)
    return whole_number(math.prod(node.shape[one] for one in _axes(node, axis)))


def _unary(op: str, graph: Graph, /, x: Value) -> Node:
    return graph.apply(op, operand(x))


def _pair(op: str, graph: Graph, /, a: Value, b: Value) -> Node:
    return graph.apply(op, operand(a), operand(b))


def _convert(kind: Kind, graph: Graph, /, x: Value) -> Node:
    if isinstance(x, int) and kind != "f32" and -(1 << 31) <= x < 1 << 32:
        x = graph.cast(x, "i32" if x < 0 else "u32")
    return graph.cast(operand(x), kind)


def _clip(graph: Graph, /, x: Value, min: Value = None, max: Value = None) -> Operand:
    clipped = operand(x)
    for op, limit in (("maximum", min), ("minimum", max)):
        if limit is not None:
            clipped = graph.apply(op, clipped, operand(limit))
    return clipped


def _pow(graph: Graph, /, a: Value, b: Value) -> Operand:
    return _power(graph, operand(a), operand(b))


def _where(graph: Graph, /, condition: Value, a: Value, b: Value) -> Node:
    return graph.where(operand(condition), operand(a), operand(b))


PRIMITIVES: dict[str, Callable[..., Any]] = {
    **{op: partial(_unary, op) for op in sorted(FLOAT_FUNCTIONS | {"abs"})},
    **{op: partial(_pair, op) for op in ("minimum", "maximum")},
    **{op: partial(_reduce, op) for op in ("sum", "prod")},
    **{op: partial(_extreme, op) for op in ("min", "max")},
    "f32": partial(_convert, "f32"),
    "i32": partial(_convert, "i32"),
    "u32": partial(_convert, "u32"),
    "clip": _clip,
    "pow": _pow,
    "where": _where,
    "cumsum": _cumsum,
    "size": _size,
}
"""Each takes the graph, and then the arguments as a user writes them."""

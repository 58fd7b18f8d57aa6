"""The operators and the primitive functions of the reference language."""

import ast
import math
import operator
from collections.abc import Callable
from functools import partial, reduce

from opgauge.formula import moves
from opgauge.formula.graph import FLOAT_FUNCTIONS, Graph, Node, Operand, common_kind
from opgauge.formula.moves import Value, axes_of, operand, tensor, whole, within
from opgauge.formula.ranking import Ranking
from opgauge.tensor.dtypes import TYPES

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


def whole_number(value: int) -> int:
    if abs(value) > _LARGEST_WHOLE_NUMBER:
        raise ValueError("a whole number may be up to 2**64; write a larger one as a float")
    return value


def negative(graph: Graph, x: Operand) -> Operand:
    return -x if isinstance(x, int) else graph.apply("negative", x)


def binary(graph: Graph, symbol: ast.operator, a: Operand, b: Operand) -> Operand:
    if isinstance(symbol, ast.Sub):
        subtrahend = b if isinstance(a, int) and isinstance(b, int) else _like(graph, b, a)
        return binary(graph, ast.Add(), a, negative(graph, subtrahend))
    if isinstance(symbol, ast.Div):
        return _spelt_mean(graph, a, b) or graph.apply("divide", a, b)
    if isinstance(symbol, ast.Pow):
        return _power(graph, a, b)
    if isinstance(symbol, ast.MatMult):
        return moves.matmul(graph, a, b)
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


def _spelt_mean(graph: Graph, a: Operand, b: Operand) -> Node | None:
    """A sum of floats over their number, which a kernel may take as it takes any mean."""
    if isinstance(a, int):
        return None
    total = a.operands[0] if a.op == "reshape" else a
    if (total.op, total.kind) != ("sum", "f32") or b != _size(graph, total.operands[0], total.axes):
        return None
    return graph.reshape(graph.along("mean", total.operands[0], total.axes), a.shape)


def _like(graph: Graph, x: Operand, other: Operand) -> Node:
    return graph.cast(x, common_kind((x, other, 0)))


def _power(graph: Graph, a: Operand, b: Operand) -> Operand:
    if isinstance(b, int) and 0 <= b <= 64:
        if isinstance(a, int):
            return whole_number(a**b)
        if b in (1, 2) or (b and a.kind != "f32"):
            return reduce(partial(graph.apply, "multiply"), [a] * b)
    return graph.apply("pow", a, b)


def _reduce(op: str, graph: Graph, /, x: Value, axis: Value = None, keepdims: Value = 0) -> Node:
    node = tensor(graph, x)
    axes = axes_of(node, axis)
    if op in ("sum", "mean") and (centred := _centred(node, axes)):
        # A variance that is spelt out gets the variance's own rule, which is far tighter.
        result = graph.along("var", centred, axes)
        if op == "sum":
            result = graph.apply("multiply", result, _size(graph, node, axis))
    else:
        result = graph.along(op, node, axes)
    return result if _flag(keepdims) else moves.without_axes(graph, result, axes)


def _centred(square: Node, axes: tuple[int, ...]) -> Node | None:
    """`x`, if this is the square of `x - mean(x)` along these axes."""
    match squared(square):
        case Node(op="add", operands=(x, Node(op="negative", operands=(mean,)))):
            return x if (mean.op, mean.operands, mean.axes) == ("mean", (x,), axes) else None
    return None


def squared(node: Node) -> Node | None:
    """`x`, if this is its square."""
    is_square = node.op == "multiply" and node.operands[0] is node.operands[1]
    return node.operands[0] if is_square or constant_exponent(node) == 2 else None


def constant_exponent(node: Node) -> float | None:
    is_fixed = node.op == "pow" and node.operands[1].op == "constant"
    return float(node.operands[1].detail.value) if is_fixed else None


def _variance(
    graph: Graph, /, x: Value, axis: Value = None, keepdims: Value = 0, ddof: Value = 0
) -> Node:
    variance, count = _reduce("var", graph, x, axis, keepdims), _size(graph, x, axis)
    if ddof == 0:
        return variance
    share = graph.apply("divide", count, binary(graph, ast.Sub(), count, operand(ddof)))
    return graph.apply("multiply", variance, share)


def _flag(value: Value) -> bool:
    if not isinstance(value, int):
        raise ValueError("keepdims and largest must be True or False")
    return bool(value)


def _top(
    gives_places: bool,
    graph: Graph,
    /,
    x: Value,
    k: Value,
    axis: Value = -1,
    largest: Value = 1,
    ties: Value = "first",
    nan: Value = "propagate",
) -> Node:
    node = tensor(graph, x)
    axes = axes_of(node, whole(axis))
    if not 1 <= whole(k) <= node.shape[axes[0]]:
        raise ValueError(f"k is {k}, but the axis has {node.shape[axes[0]]} elements")
    if node.shape[axes[0]] > 1 << 31:
        raise ValueError(f"int32 cannot index an axis of {node.shape[axes[0]]}")
    shape = tuple(whole(k) if a in axes else node.shape[a] for a in range(-len(node.shape), 0))
    ranking = Ranking(whole(k), _flag(largest), str(ties), str(nan), gives_places)
    kind = "i32" if gives_places or node.kind == "bool" else node.kind
    return graph.node("rank", (node,), kind, shape, ranking, axes)


def _winner(
    largest: bool,
    graph: Graph,
    /,
    x: Value,
    axis: Value = None,
    keepdims: Value = 0,
    ties: Value = "first",
    nan: Value = "propagate",
) -> Node:
    if axis is None:
        x, axis = moves.reshape(graph, x, -1), 0
    places = _top(True, graph, x, 1, axis, largest, ties, nan)
    return places if _flag(keepdims) else moves.without_axes(graph, places, places.axes)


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
    node = tensor(graph, x)
    axes = axes_of(node, axis)
    if len(axes) != 1:
        raise ValueError("cumsum runs along one axis, such as axis=-1")
    return graph.along("cumsum", node, axes)


def _size(graph: Graph, /, x: Value, axis: Value = None) -> int:
    node = tensor(graph, x)
    return whole_number(math.prod(node.shape[one] for one in axes_of(node, axis)))


def _unary(op: str, graph: Graph, /, x: Value) -> Node:
    return graph.apply(op, operand(x))


def _pair(op: str, graph: Graph, /, a: Value, b: Value) -> Node:
    return graph.apply(op, operand(a), operand(b))


def _convert(dtype: str, graph: Graph, /, x: Value) -> Node:
    if isinstance(x, int) and not TYPES[dtype].is_float and -(1 << 31) <= x < 1 << 32:
        x = graph.cast(x, "i32" if x < 0 else "u32")
    return graph.convert(operand(x), dtype)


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


PRIMITIVES: dict[str, Callable[..., Value]] = {
    **{op: partial(_unary, op) for op in sorted(FLOAT_FUNCTIONS | {"abs"})},
    **{op: partial(_pair, op) for op in ("minimum", "maximum")},
    **{op: partial(_reduce, op) for op in ("sum", "prod", "mean")},
    **{op: partial(_extreme, op) for op in ("min", "max")},
    **{dtype: partial(_convert, dtype) for dtype in TYPES},
    **moves.FUNCTIONS,
    "var": _variance,
    "argmax": partial(_winner, True),
    "argmin": partial(_winner, False),
    "topk": partial(_top, False),
    "argtopk": partial(_top, True),
    "clip": _clip,
    "pow": _pow,
    "where": _where,
    "cumsum": _cumsum,
    "size": _size,
}
"""Each takes the graph, and then the arguments as a user writes them."""

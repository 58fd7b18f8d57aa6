"""Matrix products."""

import math

from opgauge.importers import forms
from opgauge.importers.draft import Skip
from opgauge.importers.onnx.graph import Match, Node, Value
from opgauge.importers.onnx.sampling import VIEWS

_OTHER_QUANTISATION = "its quantisation is not ggml's q8_0 or q4_0, which matmul has"


def matmul(node: Node) -> list[Match]:
    """MatMul, Gemm and FusedMatMul. They take in a plain transposition, and a bias after them."""
    _require_floats(node)
    if node.get("transBatchA") or node.get("transBatchB"):
        raise Skip("it transposes its batches")
    a, turn_a, a_nodes = _untransposed(node.x, bool(node.get("transA")))
    b, turn_b, b_nodes = _untransposed(node.input(1), bool(node.get("transB")))
    case = forms.matmul(a.shape, b.shape, turn_a, turn_b)
    nodes, y, added = [*a_nodes, *b_nodes, node], node.y, node.optional(2)
    alpha, beta = node.get("alpha", 1.0), node.get("beta", 1.0)
    if not added and alpha == 1 and (plus := y.only_reader("Add")):
        other = plus.other(y)
        if other.is_fixed and plus.y.sizes == y.sizes and _is_bias(other, y, b):
            nodes, y, added = [*nodes, plus], plus.y, other
    if alpha == 1 and (not added or (beta == 1 and _is_bias(added, y, b))):
        tensors = {"a": a, "b": b} | ({"bias": added} if added else {})
        return [Match(nodes, case | {"bias": bool(added)}, tensors | {"y": y})]
    product = Value(f"{node.name} product", y.element, y.shape)
    terms = {"c": added} if added else {}
    formula = f"{forms.short(alpha)!r} * x" + (f" + {forms.short(beta)!r} * c" if added else "")
    rest = forms.elementwise(y.shape, formula, **{k: v.shape for k, v in terms.items()})
    note = f"a {node.proto.op_type} that scales, or adds more than a row, is two cases"
    return [
        Match(nodes, case, {"a": a, "b": b, "y": product}, [note]),
        Match([node], rest, {"x": product, **terms, "y": y}),
    ]


def einsum(node: Node) -> list[Match]:
    """Those whose axes lie as a matmul's: the batch, then the kept and the summed ones."""
    _require_floats(node)
    operands, _, y = str(node.get("equation", b""), "ascii").replace(" ", "").partition("->")
    if len(node.inputs) != 2 or not y or "." in operands:
        raise Skip("its equation does not name the axes of two operands and their product")
    (a, b), sizes = operands.split(","), node.x.shape + node.input(1).shape
    lengths = dict(zip(a + b, sizes, strict=True))
    batch = "".join(axis for axis in y if axis in a and axis in b)
    m, n = ("".join(axis for axis in y if axis not in other) for other in (b, a))
    k = "".join(axis for axis in a if axis not in y)
    is_plain = len(set(y + k)) == len(y + k) and sizes == tuple(map(lengths.get, a + b))
    orders = (batch + m + k, batch + k + m), (batch + k + n, batch + n + k)
    if not (k and is_plain and y == batch + m + n and a in orders[0] and b in orders[1]):
        raise Skip("its axes do not lie as those of a matrix product")
    count, *shape = (math.prod(lengths[axis] for axis in axes) for axes in (batch, m, n, k))
    case = {"op": "matmul", "shape": shape, "batch": count}
    case |= {"transpose_a": a != orders[0][0], "transpose_b": b != orders[1][0]}
    return [Match([node], case, {"a": node.x, "b": node.input(1), "y": node.y})]


def quantised(node: Node) -> list[Match]:
    raise Skip(_OTHER_QUANTISATION)


def _require_floats(product: Node) -> None:
    """An engine fuses a DequantizeLinear into the product that reads it."""
    for operand in product.operands[:2]:
        source = operand.producer
        while source and source.op in (*VIEWS, "Transpose"):
            source = source.x.producer
        if source and source.proto.op_type == "DequantizeLinear":
            raise Skip(_OTHER_QUANTISATION)


def _is_bias(value: Value, y: Value, b: Value) -> bool:
    if not value.sizes or len(b.shape) == 1:
        return False
    return value.count == value.sizes[-1] == y.shape[-1]


def _untransposed(value: Value, is_turned: bool) -> tuple[Value, bool, list[Node]]:
    axes = list(range(len(value.shape)))
    node = value.only_from("Transpose")
    if node and len(axes) > 1 and node.get("perm", axes[::-1]) == [*axes[:-2], *axes[:-3:-1]]:
        return node.x, not is_turned, [] if value.is_fixed else [node]
    return value, is_turned, []

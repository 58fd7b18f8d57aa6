"""Softmax and the searches along an axis."""

import math

from opgauge.importers import forms
from opgauge.importers.draft import Skip
from opgauge.importers.onnx.graph import Match, Node, Value
from opgauge.importers.onnx.regions import spans


def unscaled(value: Value) -> tuple[Value, float, list[Node]]:
    """What a value was before positive constants scaled it; their product; those nodes."""
    scale = 1.0
    nodes: list[Node] = []
    while node := value.only_from("Mul", "Div"):
        is_swapped = node.op == "Mul" and node.x.scalar is not None
        operand, constant = reversed(node.operands) if is_swapped else node.operands
        if not constant.scalar or not 0 < constant.scalar < math.inf:
            break
        if operand.sizes != value.sizes:
            break
        scale *= constant.scalar if node.op == "Mul" else 1 / constant.scalar
        value = operand
        nodes.insert(0, node)
    return value, scale, nodes


def softmax(node: Node) -> list[Match]:
    """It takes in the scale before it, and a mask that has the last two dimensions."""
    x, shape = node.x, node.x.shape
    if node.opset < 13:
        axis = forms.axis_of(shape, node.get("axis", 1))
        rows = [*shape[:axis], math.prod(shape[axis:])]
    else:
        rows = forms.rows_along(shape, node.get("axis", -1))
    nodes, masks = [node], {}
    if (plus := x.only_from("Add")) and rows == [*shape] and len(shape) > 1:
        scores, mask = sorted(plus.operands, key=lambda value: (-value.count, value.is_fixed))
        if scores.shape == shape and spans(mask, shape, len(shape) - 2, len(shape)):
            x, nodes, masks = scores, [plus, node], {"mask": mask}
    x, scale, scaling = unscaled(x)
    case = {"op": "softmax", "shape": rows, "scale": forms.short(scale), "mask": bool(masks)}
    case["log"] = node.op == "LogSoftmax"
    return [Match(scaling + nodes, case, {"x": x, **masks, "y": node.y})]


def argmax(node: Node) -> list[Match]:
    case = {"op": "argmax", "shape": [*node.x.shape], "axis": node.get("axis", 0)}
    case["mode"] = node.op[3:].lower()
    case["ties"] = "last" if node.get("select_last_index") else "first"
    return [Match([node], case, {"x": node.x, "y": node.y})]


def topk(node: Node) -> list[Match]:
    if not node.get("sorted", 1):
        raise Skip("its results may come in any order, and topk's are sorted")
    axis = node.get("axis", -1)
    case = {"op": "topk", "shape": forms.rows_along(node.x.shape, axis), "k": node.y.shape[axis]}
    case["largest"] = bool(node.get("largest", 1))
    outputs = {k: v for k, v in zip(("values", "indices"), node.outputs, strict=False) if v}
    return [Match([node], case, {"x": node.x, **outputs})]

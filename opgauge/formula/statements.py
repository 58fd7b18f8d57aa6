"""An element-wise graph as C statements, valid in OpenCL, GLSL and HIP."""

import math
import re
from collections import Counter
from collections.abc import Mapping

import numpy as np

from opgauge.formula.graph import Node, reachable
from opgauge.formula.rows import is_undefined, needed, scores_in

C_TYPES = {"f32": "float", "i32": "int", "u32": "uint", "bool": "bool"}

_LONGEST_INLINE = 60

# By the kind of the last operand. What is in neither table is a function of the prelude.
_ANY_KIND = {
    "where": "{0} ? {1} : {2}",
    "less": "{0} < {1}",
    "less_equal": "{0} <= {1}",
    "equal": "{0} == {1}",
    "and": "{0} & {1}",
    "or": "{0} | {1}",
    "xor": "{0} ^ {1}",
    "not": "~{0}",
    "reshape": "{0}",
}
_ARITHMETIC = {"add": "{0} + {1}", "multiply": "{0} * {1}"}
_EXTREMES = {"minimum": "min({0}, {1})", "maximum": "max({0}, {1})"}
_NATIVE = ("sqrt", "log", "log2", "sin", "cos", "floor", "ceil", "trunc", "isnan", "isinf")
_BY_KIND = {
    "f32": {
        **_ARITHMETIC,
        **{name: name + "({0})" for name in _NATIVE},
        "where": "where_f32({0}, {1}, {2})",
        "negative": "-{0}",
        "abs": "fabs({0})",
        "round": "rint({0})",
        "exp2": "fast_exp2({0})",
        "stored": "{0}",
    },
    "i32": {**_EXTREMES, "right_shift": "to_int({0}) >> ({1} & 31)"},
    "u32": {
        **_ARITHMETIC,
        **_EXTREMES,
        "negative": "0u - {0}",
        "abs": "{0}",
        "left_shift": "to_uint({0}) << ({1} & 31u)",
        "right_shift": "to_uint({0}) >> ({1} & 31u)",
    },
    "bool": {"and": "{0} && {1}", "or": "{0} || {1}", "xor": "{0} != {1}", "not": "!{0}"},
}


def statements(root: Node, names: Mapping[Node, str]) -> list[str]:
    """The body of a function that returns `root`. `names` has each of its parameters."""
    nodes = needed([root], names.__contains__)
    uses = Counter(operand for node in nodes if node not in names for operand in node.operands)
    texts, lines = dict(names), list[str]()
    compound: set[Node] = set()
    own = [node for node in nodes if node not in names]
    products = {x for x in own if uses[x] == 1 and _form(x) == "{0} * {1}" and x.kind == "f32"}
    joined = {x: y for x in own if x.op == "add" for y in x.operands if y in products}
    absorbed = set(joined.values())
    for node in (x for x in own if x not in absorbed):
        form, operands = _form(node), node.operands
        if product := joined.get(node):
            form = "multiply_add({0}, {1}, {2})"
            operands = (*product.operands, *(x for x in operands if x is not product))
        is_call = re.fullmatch(r"\w+\(.*\)|[\w.]+", form) is not None
        text = form.format(
            *(f"({texts[x]})" if x in compound and not is_call else texts[x] for x in operands)
        )
        if node.operands and node is not root and (uses[node] > 1 or len(text) > _LONGEST_INLINE):
            texts[node] = f"t{len(lines)}"
            lines.append(f"{C_TYPES[node.kind]} {texts[node]} = {text};")
        else:
            texts[node] = text
            compound |= set() if is_call else {node}
    return [*lines, f"return {texts[root]};"]


def _form(node: Node) -> str:
    """The node's code, with a numbered field for each operand."""
    if node.op == "constant":
        return _literal(node.detail.value.item(), node.kind)
    first, last = node.operands[0], node.operands[-1]
    if node.op == "cast":
        whole = "{0}" if first.kind == node.kind else _conversion(first.kind, node.kind)
        return f"to_{node.detail}({whole})" if node.detail else whole
    if node.op == "where" and is_undefined(node.operands[1]):
        return "{2}"
    if (node.op, node.kind) == ("where", "f32") and any(map(_orders_floats, reachable([first]))):
        return "where_ordered_f32({0}, {1}, {2})"
    if node.op == "divide" and _is_number(first, 1):
        return "fast_reciprocal({1})"
    if node.op == "divide" and scores_in(last):
        # Such a sum lies between 1 and the number of its terms.
        return "{0} * fast_reciprocal({1})"
    if node.op == "pow" and _is_number(last, 3):
        return "cube_f32({0})"
    if node.op == "pow" and _is_number(last, -0.5):
        return "inverse_root_f32({0})"
    if (
        node.op == "multiply"
        and node.kind == "f32"
        and any(_is_number(x, 0) for x in node.operands)
    ):
        return "times_zero_f32({0}, {1})"
    fields = ", ".join(f"{{{place}}}" for place in range(len(node.operands)))
    return (_ANY_KIND | _BY_KIND[last.kind]).get(node.op, f"{node.op}_{last.kind}({fields})")


def _orders_floats(node: Node) -> bool:
    return node.op in ("less", "less_equal") and node.operands[0].kind == "f32"


def _is_number(node: Node, value: float) -> bool:
    return node.op == "constant" and node.detail.value == value


def _conversion(source: str, target: str) -> str:
    if source == "bool":
        return f"{{0}} ? {_literal(1, target)} : {_literal(0, target)}"
    if (source, target) == ("f32", "u32"):
        # GLSL leaves every negative float undefined here, also one that truncates to 0.
        return "to_uint(fmax({0}, 0.0f))"
    return f"to_{C_TYPES[target]}({{0}})"


def _literal(value: float, kind: str) -> str:
    if kind == "bool":
        return "true" if value else "false"
    if kind == "u32":
        return f"{value}u"
    if kind == "i32":
        return "to_int(0x80000000u)" if value == -(1 << 31) else str(value)
    with np.errstate(over="ignore"):
        single = np.float32(value)
    if math.isnan(single):
        return "F32_NAN"
    return str(single).replace("inf", "F32_INF") if math.isinf(single) else f"{single!s}f"

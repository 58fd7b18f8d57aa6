"""Activations, and the gated units that they are part of."""

from dataclasses import replace

from opgauge.importers import forms
from opgauge.importers.draft import Skip
from opgauge.importers.onnx.formulas import spelled
from opgauge.importers.onnx.graph import Match, Node, Value
from opgauge.importers.onnx.regions import lone_activation
from opgauge.importers.onnx.sampling import slices

_GATES = {f"{name}(x)": name for name in forms.GATES}
_OF_UNIT = {"SwiGLU": "Swish", "GeGLU": "Gelu"}


def activation(node: Node) -> list[Match]:
    return [gated(lone_activation(node))]


def gated_unit(node: Node) -> list[Match]:
    """SwiGLU and GeGLU have the attributes of their activations."""
    gate = replace(node, op=_OF_UNIT[node.op], inputs=[node.x])
    if not (name := _GATES.get(spelled(gate, {node.x: "x"}))):
        raise Skip("glu has no such gate")
    return [_glu(name, node.x, node.input(1), [node])]


def split_gelu(node: Node) -> list[Match]:
    case = {"op": "splitgelu", "shape": [*node.x.shape], "bias": True}
    return [Match([node], case, {"x": node.x, "bias": node.input(1), "y": node.y})]


def gated(match: Match) -> Match:
    """A glu, if the match is an activation that only multiplies a tensor of its own shape."""
    name = _GATES.get(match.fields.get("reference", {}).get("y"))
    gate, activated = match.tensors["x"], match.tensors["y"]
    if not name or not (times := activated.only_reader("Mul")):
        return match
    up = times.other(activated)
    if up.sizes != gate.sizes or up.is_fixed or up is gate or not gate.sizes:
        return match
    return _glu(name, gate, up, [*match.nodes, times])


def _glu(name: str, gate: Value, up: Value, nodes: list[Node]) -> Match:
    """It takes in the nodes that cut both from one tensor."""
    case, y = {"op": "glu", "activation": name}, nodes[-1].y
    whole, gate_columns = _columns_of(gate, nodes)
    other, up_columns = _columns_of(up, nodes)
    if whole and whole is other and gate.producer and up.producer:
        width = whole.shape[-1]
        left, right = range(width // 2), range(width // 2, width)
        splits = {(left, right): "halves", (right, left): "swapped"}
        splits[range(0, width, 2), range(1, width, 2)] = "interleaved"
        if split := splits.get((gate_columns, up_columns)):
            nodes = [*dict.fromkeys([gate.producer, up.producer]), *nodes]
            case |= {"split": split}
            return Match(nodes, case | {"shape": [*whole.shape]}, {"x": whole, "y": y})
    tensors = {"x": gate, "up": up, "y": y}
    return Match(nodes, case | {"shape": [*gate.shape], "split": "separate"}, tensors)


def _columns_of(part: Value, readers: list[Node]) -> tuple[Value | None, range]:
    """The tensor of which this is some columns, if only `readers` need them."""
    node = part.producer
    if not node or node.op not in ("Split", "Slice") or node.is_taken or not node.x.sizes:
        return None, range(0)
    if part.is_output or set(part.readers) - set(readers) or part.shape[:-1] != node.x.shape[:-1]:
        return None, range(0)
    columns = range(node.x.shape[-1])
    if node.op == "Split":
        start = sum(x.shape[-1] for x in node.outputs[: node.outputs.index(part)] if x)
        return node.x, columns[start : start + part.shape[-1]]
    return node.x, slices(node).get(len(part.shape) - 1, columns)

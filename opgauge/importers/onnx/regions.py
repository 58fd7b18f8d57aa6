"""Norms, softmaxes and activations that were exported as separate nodes.

A region is a run of nodes that makes one tensor `y` from one tensor `x`, with weights and
constants, and whose steps nothing else reads."""

import math
from collections.abc import Container, Iterator
from contextlib import suppress
from dataclasses import dataclass, field

from opgauge.base import limits
from opgauge.importers import forms
from opgauge.importers.draft import Skip
from opgauge.importers.onnx import probing
from opgauge.importers.onnx.formulas import (
    CURVED,
    ELEMENTWISE,
    REDUCTIONS,
    data_of,
    number,
    reduced_axes,
    spelled,
)
from opgauge.importers.onnx.graph import DTYPES, Match, Node, Value
from opgauge.importers.onnx.runs import closed_runs

_PASSING = ("Cast", "Identity")
_NOT_LINEAR = (*CURVED, "Pow", "ReduceL1", "ReduceL2", "ReduceSumSquare", "ReduceLogSum")


@dataclass
class Region:
    x: Value
    nodes: list[Node]
    weights: dict[str, Value] = field(default_factory=dict)
    constants: list[float] = field(default_factory=list)
    _texts: dict[Value, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._texts[self.x] = "x"
        made = {node.y for node in self.nodes}
        for value in (value for node in self.nodes for value in data_of(node) if value):
            if value in made or value in self._texts:
                continue
            if value.scalar is None:
                self._texts[value] = f"w{len(self.weights) + 1}"
                self.weights[self._texts[value]] = value
            else:
                self._texts[value] = number(value.scalar)
                self.constants.append(forms.short(value.scalar))

    @property
    def y(self) -> Value:
        return self.nodes[-1].y

    def formula(self, on_rows: bool = False) -> str:
        texts = dict(self._texts)
        for node in self.nodes:
            texts[node.y] = spelled(node, texts, on_rows)
            if len(texts[node.y]) > limits.EXPRESSION_CHARS:
                raise Skip("its formula is too long")
        text = texts[self.y]
        return text[1:-1] if text.startswith("(") else text

    def as_written(self) -> Match:
        shapes = {name: weight.shape for name, weight in self.weights.items()}
        case = forms.elementwise(self.x.shape, self.formula(), **shapes)
        return Match(self.nodes, case, {"x": self.x, **self.weights, "y": self.y})

    def as_activation(self, name: str) -> Match:
        case = forms.elementwise(self.x.shape, f"{name}(x)")
        return Match(self.nodes, case, {"x": self.x, "y": self.y})


def lone_activation(node: Node) -> Match:
    """With a power that follows it, as in a squared ReLU."""
    y, nodes = node.y, [node]
    if len(set(y.readers)) == 1 and not (y.is_output or (after := y.readers[0]).is_taken):
        is_power = after.op == "Pow" and after.x is y and after.input(1).scalar is not None
        if (is_power or (after.op, after.inputs) == ("Mul", [y, y])) and after.y.sizes == y.sizes:
            nodes.append(after)
    return Region(node.x, nodes).as_written()


def match_region(x: Value) -> Match | None:
    """The longest region from `x` that is a known op, or else the shortest that is an activation
    of the model's own."""
    if x.sizes is None or 0 in x.sizes or x.element not in DTYPES or len(_uses(x)) < 2:
        return None
    regions = list(_regions(x))
    for region in reversed(regions):
        with suppress(Skip):
            if match := _known(region):
                return match
    return regions[0].as_written() if regions else None


def _uses(x: Value) -> list[Node]:
    """The readers of `x`, and of its plain copies."""
    copies = [node for node in x.readers if node.op in _PASSING]
    further = [reader for node in copies for reader in node.y.readers]
    return [node for node in (*x.readers, *further) if node.op not in _PASSING]


def _regions(x: Value) -> Iterator[Region]:
    """Those that use `x` twice and are more than arithmetic, by the place of their last node."""
    uses = _uses(x)
    for nodes in closed_runs(x, _may_join):
        is_curved = any(node.op in _NOT_LINEAR for node in nodes)
        if is_curved and sum(use in nodes for use in uses) > 1 and nodes[-1].op != "Expand":
            yield Region(x, nodes)


def _may_join(node: Node, x: Value, made: Container[Value]) -> bool:
    if node.op in REDUCTIONS:
        return bool(reduced_axes(node)) and node.x.shape == x.shape
    # A cast to a narrower type would round.
    if node.op not in ELEMENTWISE or node.y.dtype not in ("f32", x.dtype) or node.y.count > x.count:
        return False
    if node.op == "Expand":
        return all(_broadcasts(reader, node.y) for reader in node.y.readers)
    return all(v in made or v.is_fixed or v.count < x.count for v in node.operands)


def _broadcasts(reader: Node, expanded: Value) -> bool:
    """Whether the reader would give the same without the Expand, which a formula leaves out."""
    if reader.op not in ("Add", "Sub", "Mul", "Div"):
        return False
    other = reader.other(expanded)
    return other.sizes == reader.y.sizes and not (other.producer and other.producer.op == "Expand")


def _known(region: Region) -> Match | None:
    all_axes = {reduced_axes(node) for node in region.nodes if node.op in REDUCTIONS}
    formula, x = region.formula(on_rows=True), region.x
    if not all_axes:
        name = None if region.weights else probing.activation_of(formula, x.dtype)
        return region.as_activation(name) if name else None
    if len(all_axes) > 1 or len(region.weights) > 2:
        return None
    (axes,) = all_axes
    length = math.prod(x.shape[axes[0] :])
    if length != math.prod(x.shape[axis] for axis in axes):
        return None
    if not region.weights and (name := probing.softmax_of(formula, length)):
        shape = [*x.shape[: axes[0]], length]
        case = {"op": "softmax", "shape": shape, "log": name == "log_softmax"}
        return Match(region.nodes, case, {"x": x, "y": region.y})
    norm = probing.norm_of(formula, region.constants, list(region.weights), length)
    return _norm(region, norm, axes[0]) if norm else None


def _norm(region: Region, norm: probing.Norm, first_axis: int) -> Match | None:
    shape = region.x.shape
    named = {"gamma": norm.gamma, "beta": norm.beta}
    weights = {role: region.weights[name] for role, name in named.items() if name}
    tensors = {"x": region.x, **weights, "y": region.y}
    case = {"shape": [*shape], "eps": norm.eps}
    if all(spans(weight, shape, first_axis, len(shape)) for weight in weights.values()):
        case |= {"op": "layernorm", "axes": len(shape) - first_axis, "rms": norm.rms}
        case |= {"affine": bool(weights), "beta": len(weights) != 1}
        return Match(region.nodes, case | {"one_plus_gamma": norm.one_plus_gamma}, tensors)
    is_instance_norm = first_axis == 2 and len(weights) == 2 and not norm.rms
    for_channels = all(spans(weight, shape, 1, 2) for weight in weights.values())
    if is_instance_norm and for_channels and not norm.one_plus_gamma:
        return Match(region.nodes, case | {"op": "groupnorm", "groups": shape[1]}, tensors)
    return None


def spans(weight: Value, shape: tuple[int, ...], start: int, stop: int) -> bool:
    """Whether the weight, broadcast to `shape`, has a value for each place of just these axes."""
    sizes = (1,) * (len(shape) - len(weight.shape)) + weight.shape
    return sizes == (1,) * start + shape[start:stop] + (1,) * (len(shape) - stop)

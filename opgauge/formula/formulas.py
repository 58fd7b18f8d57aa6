"""The references of one case: parsed together, with each output's shape worked out."""

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from opgauge.base.errors import BadInput
from opgauge.formula.graph import (
    NOT_ELEMENTWISE,
    Graph,
    Node,
    Operand,
    Shape,
    broadcast,
    kind_of,
    reachable,
    shape_text,
)
from opgauge.formula.moves import Value, tensor
from opgauge.formula.parser import Parser, Use
from opgauge.tensor.dtypes import F32, TYPES
from opgauge.tensor.spec import is_reshape


@dataclass(frozen=True)
class Formula:
    """How one output is computed."""

    name: str
    text: str
    node: Node
    dtype: str
    shape: Shape
    frame: Shape
    """What the node broadcasts to: the output's elements in order, maybe in another shape."""
    numbers: tuple[tuple[str, float], ...] = ()
    """The fields and sizes that it and the outputs before it name."""


@dataclass(frozen=True)
class Declared:
    """A tensor as formulas see it. An output has a `text`, and may take its shape from that."""

    dtype: str
    shape: Shape | None
    text: str | None = None
    may_be_integer: bool = False
    """An output whose formula gives integers holds those, in place of `dtype`."""


class Formulas:
    """Raises BadInput, naming the reference that is wrong.

    `shape` is what `index()` counts in. With `fills_shape`, an element-wise output has that shape.
    `names` are fields and sizes, and `lets` are formulas that other formulas can name.
    """

    def __init__(
        self,
        shape: Shape,
        tensors: Mapping[str, Declared],
        names: Mapping[str, Value | float],
        lets: Mapping[str, str],
        fills_shape: bool,
    ) -> None:
        self._shape = shape if fills_shape else None
        self._tensors = dict(tensors)
        self._graph = Graph()
        self._texts = {name: ("let", text) for name, text in lets.items()} | {
            name: ("reference", x.text) for name, x in tensors.items() if x.text is not None
        }
        self._parsed: dict[str, Operand | None] = {}
        self._numbers: dict[str, float] = {}
        known = {name: partial(self._named, name, value) for name, value in names.items()}
        known |= {name: partial(self._operand, name) for name in (*lets, *tensors)}
        self._parser = Parser(self._graph, shape, known)
        self.outputs = [self._output(name) for name, x in tensors.items() if x.text is not None]
        self.uses: list[Use] = self._parser.uses

    def _named(self, name: str, value: Value | float) -> Value | float:
        if isinstance(value, int | float):
            self._numbers[name] = value
        return value

    def _parse(self, name: str) -> Operand:
        part, text = self._texts[name]
        if name not in self._parsed:
            self._parsed[name] = None
            try:
                value = self._parser.parse(text)
                self._parsed[name] = (
                    self._as_stored(name, value) if name in self._tensors else value
                )
            except BadInput:
                raise
            except ValueError as error:
                raise BadInput(str(error), f"{part}.{name}") from None
        if (parsed := self._parsed[name]) is None:
            raise ValueError(f"{name} depends on itself; an output needs a name of its own")
        return parsed

    def _as_stored(self, name: str, value: Operand) -> Node:
        """An integer wraps here. A float is rounded to its storage type by the checker."""
        x = self._tensors[name]
        if x.may_be_integer and isinstance(value, Node) and value.kind in ("i32", "u32"):
            x = self._tensors[name] = replace(x, dtype=value.kind)
        return self._graph.convert(value, "f32" if TYPES[x.dtype].is_float else x.dtype)

    def _operand(self, name: str) -> Value | float:
        if name not in self._tensors:
            return self._parse(name)
        x = self._tensors[name]
        if x.text is None:
            return self._graph.tensor(name, kind_of(x.dtype), x.shape or ())
        node, x = tensor(self._graph, self._parse(name)), self._tensors[name]
        if TYPES[x.dtype].is_float and TYPES[x.dtype] is not F32:
            return self._graph.node("stored", (node,), "f32", node.shape, x.dtype)
        return node

    def _output(self, name: str) -> Formula:
        node, x = tensor(self._graph, self._parse(name)), self._tensors[name]
        shape = x.shape
        if shape is None:
            is_elementwise = not any(each.op in NOT_ELEMENTWISE for each in reachable([node]))
            fills = self._shape and is_elementwise and _broadcasts_to(node.shape, self._shape)
            shape = self._shape if self._shape and fills else node.shape or (1,)
        if is_reshape(node.shape, shape):
            # Its elements are in the same order without this, and indices keep their rule.
            node = node.operands[0] if node.op == "reshape" else node
        elif not _broadcasts_to(node.shape, shape):
            raise BadInput(
                f"it gives {shape_text(node.shape)}, but tensors.{name}.shape is "
                f"{shape_text(shape)}",
                f"reference.{name}",
            )
        frame = node.shape if math.prod(node.shape) == math.prod(shape) else shape
        numbers = tuple(self._numbers.items())
        return Formula(name, x.text or "", node, x.dtype, shape, frame or (1,), numbers)


def _broadcasts_to(shape: Shape, target: Shape) -> bool:
    with suppress(ValueError):
        return broadcast(shape, target) == target
    return False

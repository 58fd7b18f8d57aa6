"""The references of one case: parsed together, with each output's shape worked out."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache, partial

from opgauge.base.errors import BadInput
from opgauge.formula.estimate import Kind
from opgauge.formula.graph import REDUCTIONS, Graph, Node, Shape, broadcast, reachable, shape_text
from opgauge.formula.parser import Parser
from opgauge.tensor.dtypes import ElementType
from opgauge.tensor.spec import TensorSpec


@dataclass(frozen=True)
class Formula:
    """How one output is computed."""

    name: str
    text: str
    node: Node
    spec: TensorSpec
    frame: Shape
    """What the node broadcasts to: the output's shape, but for axes of size 1."""


@dataclass(frozen=True)
class Wanted:
    """An output as the job gives it. Without a shape, it takes one from its reference."""

    text: str
    dtype: ElementType
    shape: Shape | None


def kind_of(dtype: ElementType) -> Kind:
    return dtype if dtype in ("i32", "u32") else "f32"


@lru_cache(maxsize=256)
def read_formulas(
    shape: Shape,
    inputs: tuple[tuple[str, TensorSpec], ...],
    outputs: tuple[tuple[str, Wanted], ...],
) -> tuple[Formula, ...]:
    """Raises BadInput, naming the reference that is wrong."""
    reader = _Reader(shape, dict(inputs), dict(outputs))
    return tuple(reader.formula(name) for name, _ in outputs)


class _Reader:
    def __init__(
        self, shape: Shape, inputs: Mapping[str, TensorSpec], outputs: Mapping[str, Wanted]
    ) -> None:
        self._shape = shape
        self._outputs = outputs
        self._graph = Graph()
        self._formulas: dict[str, Formula] = {}
        self._started: set[str] = set()
        tensors = {
            name: partial(self._graph.tensor, name, kind_of(spec.dtype), spec.shape)
            for name, spec in inputs.items()
        }
        earlier = {name: partial(self._as_operand, name) for name in outputs}
        self._parser = Parser(self._graph, shape, tensors | earlier)

    def formula(self, name: str) -> Formula:
        if name in self._formulas:
            return self._formulas[name]
        if name in self._started:
            raise ValueError(f"{name} depends on itself; an output needs a name of its own")
        self._started.add(name)
        wanted = self._outputs[name]
        try:
            node = self._graph.cast(self._parser.parse(wanted.text), kind_of(wanted.dtype))
            shape = wanted.shape or self._default_shape(node)
            frame = _frame(node.shape, shape, name)
        except BadInput:
            raise
        except ValueError as error:
            raise BadInput(str(error), f"reference.{name}") from None
        spec = TensorSpec(shape, wanted.dtype, "output")
        self._formulas[name] = Formula(name, wanted.text, node, spec, frame)
        return self._formulas[name]

    def _as_operand(self, name: str) -> Node:
        formula = self.formula(name)
        if formula.spec.dtype in ("f16", "bf16"):
            return self._graph.apply(f"stored_{formula.spec.dtype}", formula.node)
        return formula.node

    def _default_shape(self, node: Node) -> Shape:
        reduces = any(part.op in REDUCTIONS for part in reachable([node]))
        if not reduces and _broadcasts_to(node.shape, self._shape):
            return self._shape
        return node.shape or (1,)


def _broadcasts_to(shape: Shape, target: Shape) -> bool:
    with suppress(ValueError):
        return broadcast(shape, target) == target
    return False


def _frame(given: Shape, declared: Shape, name: str) -> Shape:
    if _broadcasts_to(given, declared):
        return declared
    if [size for size in given if size > 1] == [size for size in declared if size > 1]:
        return given
    raise ValueError(
        f"it gives {shape_text(given)}, but tensors.{name}.shape is {shape_text(declared)}"
    )

"""What a generated kernel computes with, and the code that reaches each thing."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from opgauge.formula.formulas import Formula
from opgauge.formula.graph import SUMS, Node, reachable
from opgauge.formula.rows import needed
from opgauge.formula.statements import C_TYPES, statements
from opgauge.formula.traversal import Traversal
from opgauge.tensor.dtypes import TYPES
from opgauge.tensor.spec import TensorSpec

Access = Literal["vector", "pairs", "shifted", "words", "shared", "straddled", "lanes", "row"]
"""A vector takes 16-byte loads from an operand; or, of two such vectors, every other element or a
stretch that starts in the first; or the words that its 16-bit elements lie in. Or it takes one
element for all its lanes, one for those on each side of the last axis's end, one for each lane, or
the one that serves the whole row."""

# In vectors. A row's last two are read lane by lane anyway, and their neighbours wait for that.
_LEAST_SHIFTED = 96


@dataclass(frozen=True)
class Operand:
    """A tensor, a view of one or an `index()`."""

    name: str
    tensor: str | None
    dtype: str
    c_type: str
    words: int
    """In one vector."""
    access: Access
    offset: str
    is_odd: bool
    """Of pairs: it is the second of each."""

    @property
    def is_whole(self) -> bool:
        return self.access == "vector" and self.offset == "element"

    @property
    def is_packed(self) -> bool:
        """A vector's elements stay in their words until they are used."""
        return self.access in ("vector", "pairs", "shifted", "words")

    @property
    def element(self) -> str:
        if self.tensor is None:
            return f"to_int({self.offset})"
        return f"GET({self.dtype}, {self.name}, {self.offset})"

    @property
    def word(self) -> str:
        """The element, not yet decoded: to decode it is to wait for it."""
        if self.tensor is None:
            return f"to_uint({self.offset})"
        return f"BY_SIZE(LOAD, {self.dtype})({self.name}, {self.offset})"

    @property
    def single(self) -> str:
        return f"one_{self.name}"

    @property
    def lane(self) -> str:
        got = f"got_{self.name}"
        return {
            "vector": f"LANE({self.dtype}, {got}[v], k)",
            "pairs": f"OF_PAIRS({self.dtype}, {got}[v], 2u * k + {int(self.is_odd)}u)",
            "shifted": f"LANE({self.dtype}, {got}[v], k)",
            "words": f"LANE({self.dtype}, {got}[v], k)",
            "shared": f"{got}[v]",
            "straddled": f"EITHER(k < turn_{self.name}[v], {got}[v][0], {got}[v][1])",
            "lanes": f"{got}[v][k]",
            "row": self.single,
        }[self.access]

    @property
    def edge(self) -> str:
        return (
            self.single
            if self.access == "row"
            else f"DECODE({self.dtype}, edge_{self.name}[e], 0u)"
        )


@dataclass(frozen=True)
class Value:
    """An argument of the kernel, or the result of a reduction."""

    name: str
    c_type: str

    @property
    def lane(self) -> str:
        return self.name


@dataclass(frozen=True)
class Function:
    """The C function that gives one element of an output, or one term of a reduction."""

    name: str
    c_type: str
    parameters: Sequence[Operand | Value]
    body: Sequence[str]

    @property
    def operands(self) -> list[Operand]:
        return [x for x in self.parameters if isinstance(x, Operand)]

    @property
    def of_lane(self) -> str:
        return f"{self.name}({', '.join(x.lane for x in self.parameters)})"

    @property
    def of_edge(self) -> str:
        given = (x.edge if isinstance(x, Operand) else x.name for x in self.parameters)
        return f"{self.name}({', '.join(given)})"

    @property
    def of_singles(self) -> str:
        given = (x.single if isinstance(x, Operand) else x.name for x in self.parameters)
        return f"{self.name}({', '.join(given)})"


@dataclass(frozen=True)
class Output:
    name: str
    dtype: str
    comment: str
    function: Function
    is_inexact: bool
    """It depends on a sum, whose order is open."""

    @property
    def stored_as(self) -> str:
        return "inexact_bf16" if self.is_inexact and self.dtype == "bf16" else self.dtype


def function_of(name: str, root: Node, given: Mapping[Node, Operand | Value]) -> Function:
    used = {x: given[x] for x in needed([root], given.__contains__) if x in given}
    body = statements(root, {node: x.name for node, x in used.items()})
    return Function(name, C_TYPES[root.kind], list(used.values()), body)


def output_of(formula: Formula, given: Mapping[Node, Operand | Value]) -> Output:
    # A generated kernel needs no permission for custom code, so no text may leave its comment.
    words = re.findall(r"[\w()\[\]+\-*/%<>=!&|^~,.]+", formula.text, re.ASCII)
    function = function_of(f"compute_{formula.name}", formula.node, given)
    comment = " ".join([formula.name, "=", *words])
    is_inexact = any(x.op in SUMS for x in reachable([formula.node]))
    return Output(formula.name, formula.dtype, comment, function, is_inexact)


class Operands:
    """Those of one kernel. `written` are the outputs that have an element for each of theirs."""

    def __init__(
        self, traversal: Traversal, specs: Mapping[str, TensorSpec], written: Sequence[str]
    ) -> None:
        self._traversal, self._specs = traversal, specs
        last = len(traversal.sizes) - 1
        moved = [*(_tensor(x) for x, axes in traversal.axes.items() if last in axes), *written]
        self.lanes = 16 // min((specs[x].numpy_type.itemsize for x in moved if x), default=4)
        self.is_ragged = last > 0 and traversal.sizes[last] % self.lanes > 0
        self.leaves = {x: self._operand(x, place) for place, x in enumerate(traversal.axes)}
        self.numbers = {x: Value(name, C_TYPES[x.kind]) for x, name in traversal.numbers.items()}
        self.given: dict[Node, Operand | Value] = {**self.leaves, **self.numbers}
        self.inputs = [x for x in self.leaves.values() if x.tensor]

    def _operand(self, leaf: Node, place: int) -> Operand:
        axes, view = self._traversal.axes[leaf], self._traversal.views.get(leaf)
        rank, tensor = len(self._traversal.sizes), _tensor(leaf)
        offset = "element" if len(axes) == rank else _offset(axes)
        if view:
            steps = (f"{f'at{a}' if rank > 1 else 'element'} * stride{place}_{a}" for a in axes)
            offset = " + ".join([f"start{place}", *steps])
        dtype = self._specs[tensor].dtype if tensor else "i32"
        access = self._access(leaf, offset)
        return Operand(
            name=f"in{place}_{tensor}" if tensor else f"index{place}",
            tensor=tensor,
            dtype=dtype,
            c_type=C_TYPES[leaf.kind],
            words=self.lanes * TYPES[dtype].numpy.itemsize // (2 if access == "pairs" else 4),
            access=access,
            offset=offset,
            is_odd=bool(view and view[0] % 2),
        )

    def _access(self, leaf: Node, offset: str) -> Access:
        traversal, tensor = self._traversal, _tensor(leaf)
        axes, view = traversal.axes[leaf], traversal.views.get(leaf, (0, 1))
        runs_along_rows = len(traversal.sizes) - 1 in axes
        if traversal.rows and all(axis < traversal.outer for axis in axes):
            return "row"
        # Also where the rows are aligned, so that one source serves every width.
        if traversal.rows and tensor and runs_along_rows and offset == f"at{traversal.outer}":
            return "shifted"
        if tensor and (offset == "element" or (runs_along_rows and not self.is_ragged)):
            start, *strides, step = view
            if step == 1 and math.gcd(start, *strides) % self.lanes == 0:
                return "vector"
            size = self._specs[tensor].size
            if step == 2 and size % 2 == 0 and math.gcd(start // 2 * 2, *strides) % self.lanes == 0:
                return "pairs"
        is_plain = leaf not in traversal.views and axes[-1:] == (traversal.outer,)
        if traversal.rows and tensor and is_plain and runs_along_rows and self.lanes == 8:
            return "words" if self._specs[tensor].numpy_type.itemsize == 2 else "lanes"
        is_long = traversal.sizes[-1] > self.lanes
        if traversal.rows and self.is_ragged and is_long and not runs_along_rows:
            return "straddled"
        is_wide = not traversal.rows and traversal.sizes[-1] >= _LEAST_SHIFTED * self.lanes
        if is_wide and tensor and runs_along_rows and view[-1] == 1 and self.lanes > 4:
            return "shifted"
        return "lanes" if axes and (runs_along_rows or self.is_ragged) else "shared"


def _tensor(leaf: Node) -> str | None:
    return _tensor(leaf.operands[0]) if leaf.operands else leaf.detail


def _offset(axes: Sequence[int]) -> str:
    if len(axes) < 2:
        return f"at{axes[0]}" if axes else "0u"
    outer = _offset(axes[:-1]) if len(axes) == 2 else f"({_offset(axes[:-1])})"
    return f"{outer} * size{axes[-1]} + at{axes[-1]}"

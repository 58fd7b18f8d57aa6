"""The kernel of element-wise references: one source for all three back ends, and its manifest.

Sizes are arguments, so cases that differ only in them share one compiled program.
"""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Literal

import jinja2

from opgauge.formula.formulas import Formula
from opgauge.formula.graph import Node
from opgauge.formula.statements import C_TYPES, statements
from opgauge.formula.traversal import Traversal, leaves, traverse
from opgauge.tensor.dtypes import TYPES
from opgauge.tensor.spec import TensorSpec

SOURCE_NAME = "fused.c"

_LOCAL_SIZES = [256, 128, 512, 64, 1024]
# With a full multiprocessor, this many bytes a thread cover the latency of memory.
_BYTES_IN_FLIGHT = 32
_MOST_WORDS_HELD = 64


@dataclass(frozen=True)
class _Operand:
    """A tensor, a view of one or an `index()`, and the code that reaches it."""

    name: str
    tensor: str | None
    dtype: str
    c_type: str
    words: int
    """In one vector."""
    access: Literal["vector", "shared", "lanes"]
    """A vector takes 16-byte loads from it, one element for all its lanes, or one for each."""
    offset: str

    @property
    def vector(self) -> str:
        return "OWN_VECTOR(v)" if self.offset == "element" else f"({self.offset}) / LANES"

    @property
    def element(self) -> str:
        if self.tensor is None:
            return f"to_int({self.offset})"
        return f"GET({self.dtype}, {self.name}, {self.offset})"

    @property
    def lane(self) -> str:
        if self.access == "vector":
            return f"LANE({self.dtype}, got_{self.name}[v], k)"
        return f"got_{self.name}[v]" + "[k]" * (self.access == "lanes")


def generate(formulas: Sequence[Formula], specs: Mapping[str, TensorSpec]) -> tuple[str, Any]:
    """The source, which includes the prelude's fused.h, and the variant that launches it."""
    traversal = traverse(formulas, specs)
    last = len(traversal.sizes) - 1
    streamed = [_tensor(x) for x, axes in traversal.axes.items() if last in axes]
    streamed += [formula.name for formula in formulas]
    lanes = 16 // min(specs[name].numpy_type.itemsize for name in streamed if name)
    is_ragged = last > 0 and traversal.sizes[last] % lanes > 0
    operands = {
        leaf: _operand(leaf, place, traversal, specs, lanes, is_ragged)
        for place, leaf in enumerate(traversal.axes)
    }
    inputs = [operand.tensor for operand in operands.values() if operand.tensor]
    source = _template().render(
        lanes=lanes,
        rank=last + 1,
        is_ragged=is_ragged,
        arguments=traversal.arguments,
        operands=list(operands.values()),
        outputs=[_output(f, n, operands) for n, f in enumerate(formulas, len(inputs))],
    )
    tensors = [*inputs, *(formula.name for formula in formulas)]
    launch = {
        "entry": "fused",
        "args": [
            *({"binding": place, "tensor": name} for place, name in enumerate(tensors)),
            *(f"u64(_{x} % 2**64) if wide else u32(_{x} % 2**32)" for x in traversal.arguments),
        ],
        "groups": ["_size // tile + cdiv(_size % tile, L)"],
        "local": ["L"],
        "fold": True,
    }
    variant = {
        "source": SOURCE_NAME,
        "tune": {"L": _LOCAL_SIZES, "VECTORS": _vector_counts(list(operands.values()))},
        "let": {"tile": f"L * VECTORS * {lanes}", "wide": "_largest >= 2 ** 31"},
        "defines": {"LOCAL_SIZE": "L", "VECTORS": "VECTORS", "WIDE": "wide"},
        "launch": [launch],
    }
    return source, variant


def _operand(
    leaf: Node,
    place: int,
    traversal: Traversal,
    specs: Mapping[str, TensorSpec],
    lanes: int,
    is_ragged: bool,
) -> _Operand:
    axes, view, tensor = traversal.axes[leaf], traversal.views.get(leaf), _tensor(leaf)
    rank = len(traversal.sizes)
    runs_along_rows = rank - 1 in axes
    offset = "element" if len(axes) == rank else _offset(axes)
    is_aligned = offset == "element" or (runs_along_rows and not is_ragged)
    if view:
        steps = (f"{f'at{a}' if rank > 1 else 'element'} * stride{place}_{a}" for a in axes)
        offset = " + ".join([f"start{place}", *steps])
        is_aligned = runs_along_rows and not is_ragged and view[-1] == 1
        is_aligned &= math.gcd(lanes, *view[:-1]) == lanes
    is_shared = not axes or not (runs_along_rows or is_ragged)
    dtype = specs[tensor].dtype if tensor else "i32"
    return _Operand(
        name=f"in{place}_{tensor}" if tensor else f"index{place}",
        tensor=tensor,
        dtype=dtype,
        c_type=C_TYPES[leaf.kind],
        words=lanes * TYPES[dtype].numpy.itemsize // 4,
        access="vector" if tensor and is_aligned else "shared" if is_shared else "lanes",
        offset=offset,
    )


def _tensor(leaf: Node) -> str | None:
    return _tensor(leaf.operands[0]) if leaf.operands else leaf.detail


def _offset(axes: Sequence[int]) -> str:
    if len(axes) < 2:
        return f"at{axes[0]}" if axes else "0u"
    outer = _offset(axes[:-1]) if len(axes) == 2 else f"({_offset(axes[:-1])})"
    return f"{outer} * size{axes[-1]} + at{axes[-1]}"


def _output(formula: Formula, place: int, operands: Mapping[Node, _Operand]) -> dict[str, Any]:
    used = {leaf: operands[leaf] for leaf in leaves([formula.node])}
    # A generated kernel needs no permission for custom code, so no text may leave its comment.
    words = re.findall(r"[\w()\[\]+\-*/%<>=!&|^~,.]+", formula.text, re.ASCII)
    return {
        "name": formula.name,
        "place": place,
        "dtype": formula.dtype,
        "c_type": C_TYPES[formula.node.kind],
        "comment": " ".join([formula.name, "=", *words]),
        "operands": list(used.values()),
        "body": statements(formula.node, {leaf: x.name for leaf, x in used.items()}),
    }


def _vector_counts(operands: Sequence[_Operand]) -> list[int]:
    """The default first. Operands that are broadcast come from the cache, and hide no latency."""
    from_memory = 4 * sum(x.words for x in operands if x.tensor and x.offset == "element")
    held = sum(x.words for x in operands)
    counts = (1, 2, 4) if from_memory >= _BYTES_IN_FLIGHT else (2, 1, 4)
    return [count for count in counts if count == 1 or count * held <= _MOST_WORDS_HELD]


@cache
def _template() -> jinja2.Template:
    text = Path(__file__).with_name("kernel.jinja").read_text()
    return jinja2.Environment(trim_blocks=True, keep_trailing_newline=True).from_string(text)

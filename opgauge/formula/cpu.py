"""The kernel that references imply for OpenCL on a CPU, where scalar code stays scalar."""

import math
import tomllib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from opgauge.formula.formulas import Formula
from opgauge.formula.generate import SOURCE_NAME, TEMPLATES, Fields
from opgauge.formula.graph import FLOAT_FUNCTIONS, Node, reachable
from opgauge.formula.operands import Operands, Value, output_of
from opgauge.formula.rows import ALONG_ROWS
from opgauge.formula.stages import stages_of
from opgauge.formula.traversal import Traversal, traverse
from opgauge.tensor.spec import TensorSpec

_LANES = 16
# Lines shorter than a vector are slow, but a small case does not repay a program of its own.
_LEAST_JOINED = 2**14


@dataclass(frozen=True)
class Read:
    """How a vector takes its elements from an operand."""

    step: int | str | None
    """From one lane to the next: 0, 1, or an argument's name. None where it varies."""
    fetches: int
    """How many vectors of the tensor to ask the cache for, with each that is read."""


def generate_for_cpu(
    formulas: Sequence[Formula], specs: Mapping[str, TensorSpec]
) -> tuple[str, Fields]:
    """As `generate`, in explicit vectors."""
    traversal = traverse(formulas, specs)
    rows, sizes = traversal.rows, traversal.sizes
    written = {f.name: f.node for f in formulas if not rows or f.name not in rows.per_row}
    operands = Operands(traversal, specs, list(written))
    roots = [formula.node for formula in formulas]
    stages, known = stages_of(rows.reductions if rows else (), roots, operands.given)
    last = [x for x in rows.reductions if known[x].name == stages[-1].name] if rows else []
    kept = {x: Value("kept", "float") for x in _worth_keeping(last, written.values())}
    joins_lines = _joins_lines(traversal)
    has_lines = len(sizes) > traversal.outer + 1 and not joins_lines
    reads = {
        x.name: Read(
            _step(leaf, traversal, joins_lines), _fetches(leaf, traversal, operands, specs)
        )
        for leaf, x in operands.leaves.items()
    }
    source = TEMPLATES.get_template("cpu.jinja").render(
        inputs=operands.inputs,
        reads=reads,
        sizes=list(traversal.arguments),
        numbers=list(operands.numbers.values()),
        rank=len(sizes),
        outer=traversal.outer,
        has_lines=has_lines,
        stages=stages,
        keeps=bool(kept),
        outputs=[output_of(f, known | kept if f.name in written else known) for f in formulas],
        written_names=written,
    )
    tensors = [*(x.tensor for x in operands.inputs), *(formula.name for formula in formulas)]
    scratch = {"_kept": "4 * _cols * min(share, 2) * items"} if kept else {}
    arguments = [
        *({"binding": place, "tensor": name} for place, name in enumerate(tensors)),
        *scratch,
        *(f"i64(_{name})" for name in traversal.arguments),
        *(f"{node.kind}(_{x.name})" for node, x in operands.numbers.items()),
        "i64(share)",
    ]
    facts = {
        "_tasks": "_rows" if rows else "_size",
        "_grain": 1 if rows else _LANES,
        "_line": f"_size{len(sizes) - 1}" if has_lines else "_cols" if rows else _LANES,
        "_written": f"{'_rows * _cols' if rows else '_size'} * "
        + str(sum(specs[name].numpy_type.itemsize for name in written)),
    }
    variant = _variant() | {"args": arguments, "scratch": scratch}
    return source, {"let": facts, "variant": [variant], "source": SOURCE_NAME}


def _worth_keeping(reductions: Sequence[Node], written: Iterable[Node]) -> list[Node]:
    """Their terms, where those are costly and the outputs need them again, as in a softmax."""
    again = reachable(written, ALONG_ROWS)
    return [
        x for node in reductions for x in node.operands if x.op in FLOAT_FUNCTIONS and x in again
    ]


def _joins_lines(traversal: Traversal) -> bool:
    """Whether vectors run on from one line of the last axis into the next."""
    sizes = traversal.sizes
    is_short = len(sizes) > traversal.outer + 1 and sizes[-1] < _LANES
    return is_short and math.prod(sizes) >= _LEAST_JOINED


def _step(leaf: Node, traversal: Traversal, joins_lines: bool) -> int | str | None:
    axes, view, rank = traversal.axes[leaf], traversal.views.get(leaf), len(traversal.sizes)
    inner = [axis for axis in axes if axis >= traversal.outer]
    if joins_lines and inner:
        is_dense = len(inner) == rank - traversal.outer and not view
        return 1 if is_dense else None
    if rank - 1 not in axes:
        return 0
    if not view or view[-1] == 1:
        return 1
    return f"stride{list(traversal.axes).index(leaf)}_{rank - 1}"


def _fetches(
    leaf: Node, traversal: Traversal, operands: Operands, specs: Mapping[str, TensorSpec]
) -> int:
    """Only a tensor that is read once from end to end is fetched ahead. Several operands may share
    its lines, as a GLU's halves do. The first then fetches for all: one stream beats two."""
    tensor, sizes = operands.leaves[leaf].tensor, traversal.sizes
    parts = [other for other, x in operands.leaves.items() if x.tensor == tensor]
    if not tensor or leaf is not parts[0] or specs[tensor].size != len(parts) * math.prod(sizes):
        return 0
    line = len(parts) * (sizes[-1] if len(sizes) > 1 else 1)
    return len(parts) * all(
        len(traversal.axes[x]) == len(sizes) and traversal.views.get(x, [0])[0] < line
        for x in parts
    )


@cache
def _variant() -> Fields:
    return tomllib.loads((Path(__file__).with_name("templates") / "cpu.toml").read_text())

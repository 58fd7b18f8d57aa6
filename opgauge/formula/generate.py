"""The kernel that references imply: one source for all three back ends, and its manifest's fields.

Sizes and fields are arguments, so cases that differ only in them share one source.
"""

import re
import tomllib
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import jinja2

from opgauge.formula.formulas import Formula
from opgauge.formula.operands import Operand, Operands, Output, output_of
from opgauge.formula.stages import stages_of
from opgauge.formula.traversal import Traversal, traverse
from opgauge.tensor.dtypes import TYPES
from opgauge.tensor.spec import TensorSpec

SOURCE_NAME = "fused.c"

Fields = dict[str, Any]

_FOLDER = Path(__file__).with_name("templates")
TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(_FOLDER),
    trim_blocks=True,
    keep_trailing_newline=True,
    auto_reload=False,
)
_LOCAL_SIZES = [256, 128, 512, 64, 1024, 32]
# With a full multiprocessor, this many bytes a thread cover the latency of memory.
_BYTES_IN_FLIGHT = 32
_MOST_WORDS_HELD = 64
# Constant strides save a tenth of a microsecond. That pays for a program only at models' widths.
_IS_KNOWN = "device.kind == 'gpu' and _size <= 2**22 and _last >= 2048 and _last % 128 == 0"


def generate(formulas: Sequence[Formula], specs: Mapping[str, TensorSpec]) -> tuple[str, Fields]:
    """The source, which includes headers of the prelude, and the fields that launch it."""
    traversal = traverse(formulas, specs)
    per_row = traversal.rows.per_row if traversal.rows else ()
    operands = Operands(traversal, specs, [f.name for f in formulas if f.name not in per_row])
    source, fields = (_by_rows if traversal.rows else _by_elements)(formulas, traversal, operands)
    tensors = [*(x.tensor for x in operands.inputs), *(formula.name for formula in formulas)]
    values = [value for _, value in _arguments(traversal, operands).values()]
    bound = [{"binding": place, "tensor": name} for place, name in enumerate(tensors)]
    for variant in fields["variant"]:
        scratch = list(variant.get("scratch", ()))
        variant["args"] = [*bound, *scratch, *values, *variant.get("args", ())]
    return source, fields | {"source": SOURCE_NAME}


def _arguments(traversal: Traversal, operands: Operands) -> dict[str, tuple[str, str]]:
    """Each one's type, and its value in the manifest. What the first loads need comes first."""
    sizes = [
        (x, ("Index", f"u64(_{x} % 2**64) if wide else u32(_{x} % 2**32)"))
        for x in traversal.arguments
    ]
    if traversal.rows:
        sizes.insert(2, ("team_log2", ("uint", "u32(log2(team))")))
        sizes.insert(3, ("per_col", ("float", "f32(1 / _cols)")))
    numbers = {
        x.name: (x.c_type, f"{node.kind}(_{x.name})") for node, x in operands.numbers.items()
    }
    return dict(sizes) | {"by_last": ("Divisor", "u32(_last, fastdiv(_last))")} | numbers


def _by_elements(
    formulas: Sequence[Formula], traversal: Traversal, operands: Operands
) -> tuple[str, Fields]:
    outputs = [output_of(formula, operands.given) for formula in formulas]
    launch = {"entry": "fused", "groups": ["_size // tile + cdiv(_size % tile, L)"], "fold": True}
    # Bytes move only in whole vectors.
    lanes = [operands.lanes, operands.lanes // 2] if operands.lanes < 16 else [operands.lanes]
    vectors = _vector_counts(list(operands.leaves.values()))
    known = [name for name in traversal.arguments if name != "size"]
    defines = {"LOCAL_SIZE": "L", "VECTORS": "VECTORS", "LANE_COUNT": "LANES", "WIDE": "wide"}
    variant = {
        # An OpenCL driver may hold a kernel to far fewer threads than its device has.
        "when": "L > 32 or (device.backend == 'opencl' and device.vendor != 'nvidia')",
        "tune": {"L": _LOCAL_SIZES, "VECTORS": vectors, "LANES": lanes},
        # A small case is as slow as one thread is.
        "rank": "LANES if device.kind == 'gpu' and _size <= 2**18 else -LANES",
        "let": {"tile": "L * VECTORS * LANES", "wide": "_largest >= 2 ** 31", "known": _IS_KNOWN},
        "defines": defines | {f"KNOWN_{name}": f"known and _{name}" for name in known},
        "local": ["L"],
        "launch": [launch],
    }
    return _source("elements", traversal, operands, outputs, known=known), {"variant": [variant]}


def _by_rows(
    formulas: Sequence[Formula], traversal: Traversal, operands: Operands
) -> tuple[str, Fields]:
    assert traversal.rows
    roots = [formula.node for formula in formulas]
    stages, known = stages_of(traversal.rows.reductions, roots, operands.given)
    outputs = [output_of(formula, known) for formula in formulas]
    per_row, leaves = traversal.rows.per_row, operands.leaves.values()
    measured = [x for stage in stages for x in stage.function.operands]
    late = [x for x in leaves if x not in measured and not x.is_whole and x.access != "row"]
    can_stage = 0 < len(late) <= 2 and all((x.access, x.words) == ("shifted", 4) for x in late)
    whole = [x.dtype for x in leaves if x.is_whole]
    # Each output along the rows takes an input's place.
    written = [x.dtype for x in outputs if x.name not in per_row]
    sizes = {TYPES[x].numpy.itemsize for x in [*whole, *written]}
    can_slab = (
        operands.lanes in (4, 8)
        and sizes == {16 // operands.lanes}
        and max(len(written), 1) <= len(whole)
    )
    more = {"stages": stages, "per_row": per_row, "can_stage": can_stage, "can_slab": can_slab}
    more["written_words"] = sum(operands.lanes * TYPES[x].numpy.itemsize // 4 for x in written)
    # They need no reduction, as the sum of a norm's input and its residual does not.
    ready = [
        x
        for x in outputs
        if all(isinstance(each, Operand) and each.is_whole for each in x.function.parameters)
    ]
    constant = [name for name in traversal.arguments if name != "rows"]
    source = _source("rows", traversal, operands, outputs, ready=ready, known=constant, **more)
    read = sum(x.words for x in leaves if x.is_packed and x not in late)
    shifts = sum(x.access == "shifted" for x in late)
    repeated = [
        operands.leaves[leaf]
        for leaf, axes in traversal.axes.items()
        if traversal.outer == 2 and axes == tuple(range(1, len(traversal.sizes)))
    ]
    facts = {
        "_lanes": operands.lanes,
        "_stages": len(stages),
        "_sweeps": stages[-1].sweep + 1,
        # Of weights and the like, which only the outputs need.
        "_late_words": f"{sum(map(_words_of, late))} + {2 * shifts} * (not is_aligned)",
        "_has_weights": any(x.access not in ("shared", "straddled") for x in late),
        # Of masks and the like, which each item of a batch reads whole.
        "_repeated_words": sum(x.words for x in repeated if x.tensor),
        "_can_slab": can_slab,
        "_can_stage": can_stage,
        "_has_whole": bool(whole),
        "_has_ready": bool(ready),
        "_writes_rows": len(per_row) < len(outputs),
        "_words_moved": max(sum(x.words for x in leaves if x.is_whole), 4),
        # A mask stays in the registers beside its row.
        "_words_packed": max(read, 4),
        # A vector's values stay from stage to stage as floats, in place of the first input's words.
        "_words_held": operands.lanes + max(read - 4, 0),
    }
    fields = _row_fields()
    variants = [dict(variant) for variant in fields["variant"]]
    defines = fields["defines"] | {f"KNOWN_{name}": f"is_known and _{name}" for name in constant}
    return source, fields | {"let": facts | fields["let"], "defines": defines, "variant": variants}


def _words_of(x: Operand) -> int:
    """The registers that it takes for each vector."""
    return {"shared": 1, "straddled": 2}.get(x.access, x.words)


def _source(
    name: str, traversal: Traversal, operands: Operands, outputs: Sequence[Output], **more: object
) -> str:
    source = TEMPLATES.get_template(f"{name}.jinja").render(
        lanes=operands.lanes,
        is_ragged=operands.is_ragged,
        operands=list(operands.leaves.values()),
        inputs=operands.inputs,
        rank=len(traversal.sizes),
        outer=traversal.outer,
        arguments={name: c_type for name, (c_type, _) in _arguments(traversal, operands).items()},
        outputs=outputs,
        **more,
    )
    # A macro with nothing to say leaves its indentation behind.
    return re.sub(r"(?m)^ +\n", "", source)


def _vector_counts(operands: Sequence[Operand]) -> list[int]:
    """The default first. Operands that are broadcast come from the cache, and hide no latency."""
    from_memory = 4 * sum(x.words for x in operands if x.is_whole or "stride" in x.offset)
    held = sum(x.words for x in operands)
    # Elements that are gathered one by one take long, unless they are whole words.
    gathers = any(x.access == "lanes" and TYPES[x.dtype].numpy.itemsize < 4 for x in operands)
    counts = (1, 2, 4) if from_memory >= _BYTES_IN_FLIGHT and not gathers else (2, 1, 4)
    return [count for count in counts if count == 1 or count * held <= _MOST_WORDS_HELD]


@cache
def _row_fields() -> Fields:
    return tomllib.loads((_FOLDER / "rows.toml").read_text())

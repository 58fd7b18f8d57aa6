"""The patterns that keep an op's roots, logarithms and powers defined.

Any value passes where they are not, and one such term takes the bound from a whole sum.
"""

from collections.abc import Collection, Mapping, Sequence
from functools import cache

import numpy as np

from opgauge.formula.graph import MOVES, NOT_ELEMENTWISE, Node, reachable
from opgauge.formula.samples import sampled
from opgauge.ops.patterns import Patch, Pattern, fractions, normal, positive, uniform
from opgauge.ops.sparse import addends
from opgauge.tensor.dtypes import F32
from opgauge.tensor.spec import Array

NEED_POSITIVE = ("sqrt", "rsqrt", "log", "log2")

_WIDEST_FIRST = (normal, positive, uniform, fractions)
_ROWS, _COLS = 32, 16
_MOST_TRIED = 8


def confined(outputs: Sequence[Node], own: Collection[str]) -> dict[str, str]:
    """A pattern for each input that needs one. `own` are those that declare theirs."""
    nodes = reachable(outputs)
    arguments = [x.operands[0] for x in nodes if x.op in (*NEED_POSITIVE, "pow")]
    plain = (name for x in nodes if x.op in NEED_POSITIVE for name in addends(x.operands[0]))
    chosen: dict[str, Pattern] = {name: positive for name in plain if name not in own}
    # Behind a sum, the rows that are defined are enough, and the sum needs patterns of its own.
    names = _floats(reachable(arguments, NOT_ELEMENTWISE - MOVES), own)[:_MOST_TRIED]
    inputs = _floats(nodes, own)
    # An integer or a comparison would hide the NaN that it was made of.
    hiding = (node for node in nodes if node.kind != "f32" and node.op != "isnan")
    ends = [*outputs, *(x for node in hiding for x in node.operands)]

    def undefined(choice: Mapping[str, Pattern]) -> int:
        values = {name: _sample(choice.get(name, normal), at) for at, name in enumerate(inputs)}
        found = sampled(outputs, values)
        return sum(np.broadcast_to(np.isnan(found[x]), (_ROWS, _COLS)).sum() for x in ends)

    left = undefined(chosen) if names else 0
    # One input at a time cannot mend a sum in which another is still undefined.
    for pattern in _WIDEST_FIRST[1:] if left else ():
        if (count := undefined(trial := dict.fromkeys(names, pattern))) < left:
            chosen, left = chosen | trial, count
    for name in names if chosen and not left else ():
        wider = _WIDEST_FIRST[: _WIDEST_FIRST.index(chosen.get(name, normal))]
        chosen[name] = next(
            (x for x in wider if not undefined(chosen | {name: x})), chosen.get(name, normal)
        )
    return {name: pattern.__name__ for name, pattern in chosen.items() if pattern is not normal}


def _floats(nodes: Sequence[Node], own: Collection[str]) -> list[str]:
    names = (x.detail for x in nodes if (x.op, x.kind) == ("tensor", "f32"))
    return [name for name in dict.fromkeys(names) if name not in own]


@cache
def _sample(pattern: Pattern, seed: int) -> Array:
    row, rng = np.arange(_ROWS).reshape(-1, 1, 1), np.random.default_rng(seed)
    return pattern(Patch(row, slice(0, _COLS), _COLS, F32, seed, rng))[..., 0]

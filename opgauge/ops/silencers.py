"""The argument at which a function of one value gives 0, and so silences a term of a sum."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from opgauge.formula import elementwise
from opgauge.formula.arithmetic import Arithmetic
from opgauge.formula.estimate import Estimate
from opgauge.formula.graph import NOT_ELEMENTWISE, Node
from opgauge.ops.sparse_rows import SILENT, Rows
from opgauge.tensor.spec import Array

_LONGEST_FUNCTION = 16
# The ends of the range that terms are drawn from, on one side of the value that silences them.
_TERMS = np.array([1, 16])


def silenced_at(rows: Rows, rest: float, side: int) -> Rows:
    if abs(rest) == -SILENT:
        return replace(rows, gain=rest / SILENT, is_exponent=True)
    if rest:
        return replace(rows, gain=side or 1, rest=rest, is_one_sided=True)
    return replace(rows, gain=side, is_one_sided=True) if side and not rows.is_exponent else rows


def silencers(node: Node, floor: float) -> Iterator[tuple[Node, float, int]]:
    """Each node that this one is an element-wise function of, the nearest first, with a value of it
    that gives less than `floor`. The last is 1 or -1 if only that side of it makes good terms."""
    steps: list[Node] = []
    pending = {node}
    while pending and len(steps) < _LONGEST_FUNCTION:
        last = max(pending, key=lambda x: x.position)
        if last.op in NOT_ELEMENTWISE or not last.operands:
            return
        steps.insert(0, last)
        pending = (pending - {last}) | {x for x in last.operands if x.op != "constant"}
        for x in (x for x in pending if len(pending) == 1 and x.kind == "f32"):
            for rest in (0, SILENT, -SILENT, *_constants_in(steps) * (x.op == "tensor")):
                around = rest * (abs(rest) != -SILENT) + np.outer([1, -1], _TERMS)
                if _tried(x, steps, np.array([rest], float))[0] < floor:
                    sizes = _tried(x, steps, around)
                    above, below = np.where(np.isfinite(sizes).all(1), sizes[:, 0], 0)
                    if above or below:
                        yield x, rest, int(below < above / 2) - int(above < below / 2)


def _constants_in(steps: list[Node]) -> list[float]:
    """Those that bf16 holds, with either sign; and 1, for a logarithm."""
    found = (x.detail.value for step in steps for x in step.operands if x.op == "constant")
    sizes = {
        1.0,
        *(abs(float(value)) for value in found if 0 < abs(value) <= 8 and value % 0.25 == 0),
    }
    return [sign * size for size in sorted(sizes) for sign in (1, -1)]


@np.errstate(all="ignore")
def _tried(argument: Node, steps: list[Node], values: Array) -> Array:
    known = {argument: Estimate(values * 1.0)}
    for step in steps:
        operands = [known.get(x, x.detail) for x in step.operands]
        known[step] = elementwise.apply(step.op, step.kind, operands, Arithmetic(), step.detail)
    return np.abs(known[steps[-1]].value)

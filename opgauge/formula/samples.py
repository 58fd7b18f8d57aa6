"""The formulas on a few rows of sample values, to learn which values suit an input.

Every tensor is taken for a matrix whose short rows stand for those that are reduced, and moves
change nothing. That is rough, so it may choose data, and never gives a bound.
"""

import math
from collections.abc import Callable, Iterable, Mapping
from functools import partial

import numpy as np

from opgauge.formula import elementwise
from opgauge.formula.arithmetic import Arithmetic
from opgauge.formula.estimate import Estimate
from opgauge.formula.graph import MOVES, Node, reachable
from opgauge.tensor.spec import Array

_REDUCING: dict[str, Callable[..., Array]] = {
    **dict.fromkeys(("sum", "mean", "matmul"), np.mean),
    **dict.fromkeys(("max", "rank"), np.max),
    "var": np.var,
    "min": np.min,
    "prod": np.prod,
}
_TYPES = {"f32": np.float64, "i32": np.int64, "u32": np.int64, "bool": np.bool_}


@np.errstate(all="ignore")
def sampled(roots: Iterable[Node], inputs: Mapping[str, Array]) -> dict[Node, Array]:
    """An input that is left out holds 1, and so does a position."""
    known: dict[Node, Array] = {}
    for node in reachable(roots):
        if node.op == "constant":
            value = node.detail.value
        elif node.operands:
            value = _applied(node, [known[x] for x in node.operands])
        else:
            value = inputs.get(node.detail, 1)
        known[node] = np.atleast_2d(value).astype(_TYPES[node.kind], copy=False)
    return known


def _applied(node: Node, operands: list[Array]) -> Array:
    if node.op in MOVES:
        return operands[0]
    if node.op == "cumsum":
        return operands[0].cumsum(-1)
    if node.op in _REDUCING:
        reduce = partial(_REDUCING[node.op], axis=-1, keepdims=True)
        count = math.prod(node.operands[0].shape[axis] for axis in node.axes)
        return reduce(math.prod(operands)) * (count if node.op in ("sum", "matmul") else 1)
    estimates = list(map(Estimate, operands))
    return elementwise.apply(node.op, node.kind, estimates, Arithmetic(), node.detail).value

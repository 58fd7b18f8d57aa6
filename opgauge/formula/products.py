"""Running products, which the language spells `exp(cumsum(log(x)))`.

A kernel may multiply instead. Each factor then costs one rounding, which is less than its logarithm
is allowed. But a product of neighbouring factors may leave the type's range, and not come back.
"""

import math
from collections.abc import Sequence

import numpy as np

from opgauge.formula.arithmetic import TINY, Arithmetic
from opgauge.formula.estimate import Estimate
from opgauge.formula.graph import Node

# Stands for the logarithm of 0. It is below that of any float64.
_LOWEST = -1000.0


def running_products_among(nodes: Sequence[Node]) -> set[Node]:
    """Their `cumsum`s. Not one that the formula also uses as it is."""
    scans = {x for x in nodes if x.op == "cumsum" and x.operands[0].op == "log"}
    exponents = {node.operands[0] for node in nodes if node.op == "exp"}
    others = {x for node in nodes if node.op != "exp" for x in node.operands}
    return scans & exponents - others


def factors_among(nodes: Sequence[Node]) -> list[Node]:
    """What is multiplied up, by `prod` or in a running product."""
    scans = running_products_among(nodes)
    whole = [x.operands[0] for x in nodes if (x.op, x.kind) == ("prod", "f32")]
    return whole + [x.operands[0].operands[0] for x in nodes if x in scans]


def as_a_product(node: Node, logs: Estimate, sums: Estimate, arithmetic: Arithmetic) -> Estimate:
    """No run of the factors so far multiplies to more than `exp(rise)`, or less than `exp(-fall)`.
    A run that underflows is off by at most `tiny`, which the runs on its two sides then scale."""
    (axis,) = node.axes
    levels = np.cumsum(np.fmax(logs.value, _LOWEST), axis)
    rise, fall = (
        np.maximum.accumulate(x - np.minimum(np.minimum.accumulate(x, axis), 0), axis)
        for x in (levels, -levels)
    )
    counts = np.cumsum(logs.value != 0, axis)
    error = sums.error + counts * arithmetic.narrowing
    tiny = math.log(2 * max(TINY, arithmetic.tiny))
    lost = np.logaddexp(0, tiny + 2 * (rise + error) - levels)
    error = error + np.where(fall + error > -tiny, lost, 0)
    overflows = np.exp(rise + sums.error) > arithmetic.largest
    error = np.where(np.isfinite(sums.value), error, sums.error)
    return Estimate(sums.value, np.where(overflows, np.inf, error))

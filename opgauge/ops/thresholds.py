"""The sizes of input at which a reduced value meets a number, as a norm does in `max(norm, 1e-12)`.

A clamp, a comparison and an eps in the wrong place all agree with the formula far from there.
"""

from collections.abc import Collection, Iterator, Sequence

import numpy as np

from opgauge.formula.arithmetic import TINY
from opgauge.formula.functions import squared
from opgauge.formula.graph import REDUCTIONS, Node, reachable
from opgauge.formula.samples import sampled
from opgauge.ops.patterns import Aim
from opgauge.tensor.dtypes import StorageType

_TURNING = ("minimum", "maximum", "less", "less_equal")
_LARGEST_EPS = 1e-2
_SIZES = np.linspace(0.5, 1.5, 8).repeat(2)
# Values of either sign first, as most inputs have. A plain sum of those meets no threshold.
_SIGNS = {0: np.tile([1.0, -1.0], 8), 1: np.ones(16), -1: -np.ones(16)}
# A long sum of their squares is finite in f32.
_SCALES = np.exp2(np.arange(-100, 48, 0.25))


def thresholds_among(nodes: Sequence[Node]) -> Iterator[tuple[Node, float]]:
    """Each value that reads the inputs only through reductions, with a number that it meets."""
    for node in (x for x in nodes if x.op in (*_TURNING, "add")):
        for value, other in (node.operands, node.operands[::-1]):
            number = float(other.detail.value) if other.op == "constant" else 0.0
            if node.op == "add":
                number *= 0 < number <= _LARGEST_EPS and not _is_a_spread(value)
            if number and np.isfinite(number) and _is_reduced(value):
                yield value, number


def aims_at(
    value: Node, number: float, tensors: Collection[str], storage: StorageType
) -> Iterator[Aim]:
    """Where those tensors hold sizes of 0.5 to 1.5 times the aim's."""
    scales = np.unique(_SCALES.clip(2 * storage.tiny, storage.largest / 2))
    for sign, signs in _SIGNS.items():
        rows = np.outer(scales, _SIZES * signs)
        found = sampled([value], dict.fromkeys(tensors, rows))
        gaps = found[value][:, 0] - number
        # Where a square underflows on the way, nothing could be compared.
        for each in found.values():
            gaps = np.where(((each != 0) & (np.abs(each * 1.0) < 16 * TINY)).any(-1), np.nan, gaps)
        with np.errstate(all="ignore"):
            crossings = np.flatnonzero(np.isfinite(np.diff(gaps)) & np.diff(gaps > 0))
        for at in crossings[:1]:
            share = gaps[at] / (gaps[at] - gaps[at + 1])
            yield Aim(float(scales[at] + share * (scales[at + 1] - scales[at])), sign)
            return


def _is_a_spread(value: Node) -> bool:
    """`tiny_variance` is made for the eps of these."""
    return value.op == "var" or (value.op == "mean" and squared(value.operands[0]) is not None)


def _is_reduced(value: Node) -> bool:
    ops = {x.op for x in reachable([value], stop_at=REDUCTIONS)}
    return value.kind == "f32" and "tensor" not in ops and not ops.isdisjoint(REDUCTIONS)

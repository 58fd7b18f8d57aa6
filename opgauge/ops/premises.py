"""Some patterns have a bound that not every right kernel meets. It rests on a premise about the
kernel, and runs on other images of the pattern tell whether that holds. See docs/bounds.md."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

from opgauge.formula import sigmoids
from opgauge.formula.arithmetic import Arithmetic
from opgauge.formula.graph import reachable
from opgauge.ops import sparse
from opgauge.ops.case import Case
from opgauge.ops.patterns import Image

Verdict = Literal["passes", "passes without it", "fails"]


@dataclass(frozen=True)
class Premise:
    is_broken: Callable[[Callable[[Image], Verdict]], bool]
    """Given a way to run the kernel on an image."""
    excuse: str
    """The note for a kernel that breaks it."""
    blame: str | None = None
    """The note for one that is held to it."""
    dropped_from: Callable[[Arithmetic], Arithmetic] = lambda x: replace(x, has_premise=False)


_LARGEST_SCORE_CANCELS = Premise(
    lambda run: run("mirror") != "passes",
    excuse="it overflows on scores far from 0 of either sign, as f16 or a folded scale may",
    blame="it is right on scores as far above 0, so a finite number may stand for -inf",
)
_SHORT_RUNNING_MEAN = Premise(
    lambda run: run("mirror") == "passes",
    excuse="it rounds as a running mean from the right or of many lanes does, and passed on "
    "mirrored rows",
    blame="it is also wrong on mirrored rows, so the order of its sums is not the cause",
)
SIGMOIDS_REACH_ZERO = Premise(
    lambda run: run("empty") == "passes without it",
    excuse="its sigmoid stops a few ulp of 1 short of 0, as one that is made of tanh may",
    dropped_from=lambda x: replace(x, sigmoids_reach_zero=False),
)
_ZEROS_ARE_FREE = Premise(
    lambda run: {run("start"), run("end")} == {"passes", "passes without it"},
    excuse="its sums drift along a run of zeros, as they may where additions do not round to "
    "nearest, so one lost term would not show",
    dropped_from=lambda x: replace(x, sparse_sums=frozenset(), sigmoids_reach_zero=False),
)


def premises_of(case: Case) -> list[Premise]:
    """The last leaves the widest bound, when it is dropped."""
    data = case.computation.data
    if case.inputs or case.expected or case.tolerance:
        return []
    if case.data == sparse.NAME:
        has_mean = any(rows.has_mean for rows in data.sparse.carriers.values())
        nodes = reachable(formula.node for formula in case.computation.formulas.outputs)
        has_sigmoids = any(sigmoids.cancelling_among(nodes).values())
        return (
            [_SHORT_RUNNING_MEAN] * has_mean
            + [SIGMOIDS_REACH_ZERO] * has_sigmoids
            + [_ZEROS_ARE_FREE]
        )
    return [_LARGEST_SCORE_CANCELS] if data.holding("far", case.data) else []

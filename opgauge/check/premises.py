"""Two patterns have a bound that not every right kernel meets. It rests on a premise about the
kernel, and a run on the pattern's mirror image tells whether that holds. See docs/bounds.md."""

from dataclasses import dataclass

from opgauge.ops import sparse
from opgauge.ops.case import Case


@dataclass(frozen=True)
class Premise:
    holds_if_mirror_passes: bool
    blame: str
    """The note for a kernel that is held to it."""
    excuse: str
    """The note for one that is not."""


_LARGEST_SCORE_CANCELS = Premise(
    holds_if_mirror_passes=True,
    blame="it is right on scores as far above 0, so a finite number may stand for -inf",
    excuse="it overflows on scores far from 0 of either sign, as a scale folded into exp may",
)
_SHORT_RUNNING_MEAN = Premise(
    holds_if_mirror_passes=False,
    blame="it is also wrong on mirrored rows, so the order of its sums is not the cause",
    excuse="it rounds as a running mean from the right or of many lanes does, and passed on "
    "mirrored rows",
)


def premise_of(case: Case) -> Premise | None:
    data = case.computation.data
    if case.inputs or case.expected or case.tolerance:
        return None
    if case.data == sparse.NAME:
        return _SHORT_RUNNING_MEAN if data.sparse.norm else None
    return _LARGEST_SCORE_CANCELS if data.holding("far", case.data) else None

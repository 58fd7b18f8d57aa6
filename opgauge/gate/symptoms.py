"""Whether a failure is the same fault as an accepted one, and no worse."""

import math
from collections.abc import Sequence
from typing import Self

from pydantic import Field

from opgauge.base.models import Request
from opgauge.gate.facts import RunFacts
from opgauge.wire.result import Outcome
from opgauge.wire.verdict import Problem, ProblemKind

# An edit that only reorders a sum still moves the last digits of an error.
_ERROR_SLACK = 1.02
_UNSTEADY: frozenset[ProblemKind] = frozenset({"nondeterministic", "race"})

Span = tuple[int, int]


class Symptom(Request):
    """What is compared of one problem. In an accepted one, what is left out may be anything."""

    kind: ProblemKind
    tensor: str | None = None
    count: int | None = Field(default=None, ge=0)
    error: float | None = Field(default=None, ge=0)
    """The largest, as a multiple of its bound. Where the bound is 0, the plain difference."""
    first: tuple[int, ...] | None = None
    """The index of the first wrong element."""
    rows: Span | None = None
    cols: Span | None = None
    """The first and last that the error map marks."""
    pattern: str | None = None
    """The place of a problem that has no element, such as a write past the end."""

    @classmethod
    def of(cls, problem: Problem) -> Self:
        rows = cols = None
        if (drawn := problem.error_map) is not None:
            rows = _span([any(row) for row in drawn.cells], drawn.rows)
            cols = _span([any(col) for col in zip(*drawn.cells, strict=False)], drawn.cols)
        return cls(
            kind=problem.kind,
            tensor=problem.tensor,
            count=problem.count,
            error=_error(problem),
            first=tuple(problem.first.index) if problem.first else None,
            rows=rows,
            cols=cols,
            pattern=None if problem.first else problem.pattern,
        )

    def excess_over(self, accepted: "Symptom") -> str | None:
        """How this is worse than an accepted symptom of its kind, if it is."""
        if _above(self.count, accepted.count):
            return f"{self.count or 0:,} elements, up from {accepted.count:,}"
        if _above(self.error, accepted.error and _ERROR_SLACK * accepted.error):
            return f"an error of {self.error or math.inf:g}, up from {accepted.error:g}"
        if not self._lies_within(accepted):
            return "in another place"
        return None

    def _lies_within(self, accepted: "Symptom") -> bool:
        if self.first and accepted.first:
            # A part of the same elements cannot start earlier, and all of them start alike.
            moved = self.first != accepted.first and self.count == accepted.count
            if moved or self.first < accepted.first:
                return False
        spans = ((self.rows, accepted.rows), (self.cols, accepted.cols))
        return accepted.pattern in (None, self.pattern) and all(
            outer[0] <= inner[0] and inner[1] <= outer[1]
            for inner, outer in spans
            if inner and outer
        )


def symptoms_of(outcome: Outcome | RunFacts) -> tuple[Symptom, ...]:
    return tuple(map(Symptom.of, outcome.problems))


def is_unsteady(outcome: Outcome | RunFacts) -> bool:
    """Whether its sizes and places change from run to run."""
    return any(problem.kind in _UNSTEADY for problem in outcome.problems)


def worsening(accepted: Sequence[Symptom], outcome: Outcome) -> str | None:
    """What the outcome has beyond the accepted symptoms, each of which excuses one problem."""
    if accepted and not outcome.problems:
        return "it fails in another way"
    unused = list(accepted)
    for symptom in symptoms_of(outcome):
        name = " in ".join(filter(None, (symptom.kind, symptom.tensor)))
        like = [a for a in unused if a.kind == symptom.kind and a.tensor in (None, symptom.tensor)]
        excesses = [symptom.excess_over(each) for each in like]
        if None not in excesses:
            return f"{name}: {excesses[0]}" if like else f"{name} is new"
        unused.remove(like[excesses.index(None)])
    return None


def _above(value: float | None, limit: float | None) -> bool:
    return limit is not None and (value is None or value > limit)


def _error(problem: Problem) -> float | None:
    if problem.kind != "mismatch" or (worst := problem.worst) is None:
        return None
    error = abs(worst.got - worst.wanted) / (worst.bound or 1)
    return float(f"{error:.4g}") if math.isfinite(error) else None


def _span(marked: Sequence[bool], length: int) -> Span | None:
    """From the cells of a map to the rows or columns that they cover."""
    cells = [cell for cell, is_marked in enumerate(marked) if is_marked]
    if not cells:
        return None
    start, end = (-(-cell * length // len(marked)) for cell in (cells[0], cells[-1] + 1))
    return start, end - 1

"""Which of a fault's failures to show first. The reports and the dashboard share this rule."""

from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from opgauge.wire.result import Outcome
from opgauge.wire.verdict import Problem

Failure = TypeVar("Failure")
Shown = TypeVar("Shown", bound=Outcome)

_MOST_READ = 24
_OF_THE_SHRUNK_CASE = ("shrunk", "shrunk_reason", "inputs", "reproduce")


def most_telling(
    failures: Sequence[Failure],
    problems_of: Callable[[Sequence[Failure]], Iterable[Sequence[Problem]]],
) -> Failure:
    """The first of those that best show where the fault lies. Of many, an even spread is read."""
    read = failures[:: -(-len(failures) // _MOST_READ)]
    ranks = [_rank(problems[0]) if problems else () for problems in problems_of(read)]
    return read[ranks.index(max(ranks))]


def with_shrunk(lead: Shown, shrunk: Outcome) -> Shown:
    """Only one failure of a fault is shrunk, and the lead passes on what was found there."""
    if lead.shrunk or not shrunk.shrunk:
        return lead
    return lead.model_copy(update={name: getattr(shrunk, name) for name in _OF_THE_SHRUNK_CASE})


def _rank(problem: Problem) -> tuple[bool, ...]:
    """A kernel that drops the tail of each row writes nothing of a short row, which tells little.
    What tells is wrong elements that lie in a pattern, among many that are right."""
    shape, count = problem.error_map, problem.count
    wrong = count / (shape.rows * shape.cols or 1) if shape and count else 1
    return bool(problem.pattern) and wrong < 1, wrong < 0.25

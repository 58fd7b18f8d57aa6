"""The sizes that shrinking may try, for a kernel that takes only some."""

from contextlib import suppress
from itertools import islice, takewhile

from opgauge.ops.case import Case
from opgauge.suite.conditions import Spent
from opgauge.suite.domain import Domain, case_of
from opgauge.suite.region import DOWN, resized

_MOST_STEPS = 256


def smaller(domain: Domain, case: Case, axis: int) -> list[Case]:
    """The case cut down along one axis to sizes that the kernel takes, smallest first."""
    usual, size = case.smaller(axis), case.shape[axis]
    if not case.definition.reference:
        return usual
    with suppress(Spent):
        region = domain.shapes_of(case)
        if all(each.shape in region for each in usual):
            return usual
        below = takewhile(lambda shape: shape[axis] < size, region.beyond(case.shape, axis, 1))
        shapes = set(islice(below, _MOST_STEPS))
        for each in (*(other.shape for other in usual), resized(case.shape, axis, size - 1)):
            shapes.update(islice(region.beyond(each, axis, each[axis], DOWN), 1))
        cases = (case_of(case.brief(), shape) for shape in sorted(shapes))
        return list(filter(None, cases))
    return usual

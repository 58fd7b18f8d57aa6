"""The cases that shrinking may try, for a kernel that takes only some."""

from contextlib import suppress
from itertools import islice, takewhile

from opgauge.kernel.manifest import Manifest
from opgauge.ops.case import Case
from opgauge.suite.conditions import OverBudget
from opgauge.suite.domain import Domain, case_of
from opgauge.suite.region import DOWN, resized
from opgauge.suite.suites import only_for_builtins

_MOST_STEPS = 256


def keeps_what_was_set(kernel: Manifest, case: Case, other: Case) -> bool:
    """A manifest need not decline the default of a field that it or its job has set, so a failure
    there says nothing of the kernel."""
    op = case.definition
    entries = (*op.suites.forms, *op.suites.smoke, *op.suites.conformance, op.suites.cycle)
    varied = set().union(*entries) - only_for_builtins(op)
    kept = {*kernel.set, "dtypes", *(op.fields.keys() - varied)}
    return all(case.brief().get(name) == other.brief().get(name) for name in kept)


def smaller(domain: Domain, case: Case, axis: int) -> list[Case]:
    """The case cut down along one axis to sizes that the kernel takes, smallest first."""
    usual, size = case.smaller(axis), case.shape[axis]
    if not case.definition.reference:
        return usual
    with suppress(OverBudget):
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

"""Runs the conformance suite against one kernel."""

import math

from opgauge.base.errors import Unsupported
from opgauge.kernel.planner import Planner
from opgauge.suite import suites
from tests.support.devices import Link, failures, run_cases, task_for

# Oclgrind simulates each work-item, so it gets only the smallest cases.
SANITIZED_CASES = 12
SMALL = 50_000


def size(case):
    return math.prod(case.shape)


def conformance(op, settings=None):
    """The cheap cases first, and f32 before f16, which is another program to compile."""
    cases = suites.expand("conformance", op, settings, builtin=False)
    return sorted(cases, key=lambda case: (size(case) > SMALL, case.dtype != "f32", size(case)))


class _Until(Link):
    def __init__(self, found):
        super().__init__()
        self.found = found

    def report(self, index, outcome):
        super().report(index, outcome)
        return not self.found(outcome)


def first_case(worker, device, kernel, cases, found, sanitize=False):
    """The first case for which `found(outcome)` holds, with that outcome; or None."""
    link = _Until(found)
    worker.run(task_for(device, cases, kernel=kernel, shrink=False, sanitize=sanitize), link)
    return next((pair for pair in zip(cases, link.outcomes, strict=False) if found(pair[1])), None)


def catch(worker, device, kernel, kind, large, sparse=False):
    """The first case of the suite, with its outcome, whose leading problem is of this kind. A race
    may also corrupt the output, and so need not lead."""

    def found(outcome):
        kinds = [problem.kind for problem in outcome.problems]
        return kind in (kinds if kind == "race" else kinds[:1])

    cases = conformance(kernel.op, kernel.set)
    if sparse:
        cases = [case for case in cases if case.data == "sparse"]
    if large:
        cases = [case for case in cases if size(case) > SMALL]
    if sanitize := kind in ("race", "sanitizer"):
        cases = [case for case in cases if takes(kernel, case, device)][:SANITIZED_CASES]
    return first_case(worker, device, kernel, cases, found, sanitize)


def blame(worker, device, kernel, cases):
    """The outcomes of the cases that the kernel takes, and a line for each that does not pass."""
    outcomes = run_cases(worker, device, cases, kernel=kernel, shrink=False)
    taken = [pair for pair in zip(cases, outcomes, strict=True) if pair[1].verdict != "unsupported"]
    cases, outcomes = zip(*taken, strict=True)
    return outcomes, failures(cases, outcomes)


def takes(kernel, case, device):
    try:
        return bool(Planner(kernel, case, device).default())
    except Unsupported:
        return False


def seeded(case, seed):
    return case.model_copy(update={"seed": seed})

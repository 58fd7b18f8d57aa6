"""The further data that a case is run on, for faults that its own data would hide."""

import math
from typing import TypeVar

from opgauge.ops import sparse, stretches
from opgauge.ops.case import Case
from opgauge.ops.data import RARE
from opgauge.ops.traps import diagonal

SomeCase = TypeVar("SomeCase", bound=Case)

# In a shorter sum, the ordinary bound is tight enough to show a lost term or a lost bit.
_LONG_SUM = 256
# Enough to give a term to each column of one row of 262,144.
_MOST_RUNS, _MOST_ELEMENTS = 280, 75_000_000
# Enough for one row of 2,048.
_MOST_SEARCHES = 2048
# Each kind of rare value takes up to five rows to show its forms.
_ROWS_OF_A_KIND = 5


def further_cases(case: SomeCase, is_own: bool) -> list[SomeCase]:
    """`is_own` is for a case that a job names itself. A suite has cases of its own for these."""
    data = case.computation.data
    cases = _runs(case, sparse.NAME, data.sparse.runs) if tries_long_sums(case, is_own) else []
    if case.data == sparse.NAME:
        return cases[1:]
    if case.data == diagonal.__name__:
        return _diagonal_runs(case)[1:]
    if not _takes_other_data(case, is_own):
        return []
    if not case.definition.axes and case.nonfinite == "propagate" and data.rare:
        cases += _runs(case, RARE, math.ceil(_ROWS_OF_A_KIND * len(data.rare) / data.fewest_rows))
        for pattern in data.unmixed:
            cases += _runs(case, pattern.__name__, case.tolerance is None)
    return cases


def tries_long_sums(case: Case, is_own: bool) -> bool:
    if case.data == sparse.NAME:
        return not (case.inputs or case.expected)
    # A tolerance was chosen for the case's own values.
    is_long = case.computation.data.longest_sum >= _LONG_SUM and case.tolerance is None
    return is_long and _takes_other_data(case, is_own)


def _takes_other_data(case: Case, is_own: bool) -> bool:
    is_pinned = case.inputs or case.expected or case.data == stretches.NAME
    return is_own and not (is_pinned or case.computation.data.is_confined_to(case.data))


def shortfall(case: Case) -> list[str]:
    """A note on the sparse runs of a row that is too long for them."""
    runs = case.computation.data.sparse.runs
    if case.data != sparse.NAME or runs <= affordable_runs(case):
        return []
    return [
        f"the runs on sparse data put terms in about {affordable_runs(case) / runs:.0%} of a row's "
        f"{case.computation.data.longest_sum:,} places, from its end; check a shorter row too"
    ]


def _diagonal_runs(case: SomeCase) -> list[SomeCase]:
    """That let every column win. None where the row is too wide for that."""
    rows, cols = case.computation.data.searched
    seeds = range(case.seed, case.seed + cols, rows)
    if case.inputs or case.expected or len(seeds) > affordable_runs(case, _MOST_SEARCHES):
        return []
    return [case.model_copy(update={"seed": seed % (1 << 63)}) for seed in seeds]


def affordable_runs(case: Case, most: int = _MOST_RUNS) -> int:
    elements = max(spec.size for spec in case.tensor_specs().values())
    return min(most, max(_MOST_ELEMENTS // elements, 1))


def _runs(case: SomeCase, data: str, count: int) -> list[SomeCase]:
    # The first rows hold the terms at the end, where most faults lie.
    first = case.seed if case.data == data or count <= affordable_runs(case) else 0
    seeds = range(first, first + min(count, affordable_runs(case)))
    return [case.model_copy(update={"data": data, "seed": seed % (1 << 63)}) for seed in seeds]

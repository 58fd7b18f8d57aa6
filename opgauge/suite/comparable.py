"""Other data for the cases on which a kernel's declared arithmetic has no defined result, as f16
has none for a variance of 1e-7. Such a case could not be compared."""

import itertools
import math
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from opgauge.formula.evaluate import cost_of
from opgauge.kernel.promises import Promises
from opgauge.ops import patterns, sparse
from opgauge.ops.case import Case
from opgauge.ops.inputs import generate
from opgauge.ops.reference import reference
from opgauge.suite.conditions import Budget, OverBudget
from opgauge.suite.domain import form_of

_PLAINER = (patterns.normal.__name__, patterns.uniform.__name__, sparse.NAME)
# In the reference's operations.
_BUDGET = 1 << 32
_COST_OF_A_TRY = 1 << 18
# So few terms may have no result where more have one, as one value has no variance.
_DEGENERATE = 7


def comparable(cases: Sequence[Case], promises: Promises) -> list[Case]:
    """A case that no data can help stays, since it still shows a stray write."""
    search, keys, mended = _Search(promises), {case.key() for case in cases}, list(cases)
    doubtful = [(index, case) for index, case in enumerate(cases) if _is_in_doubt(case)]
    with suppress(OverBudget):
        for index, case in sorted(doubtful, key=lambda pair: _turn(pair[1])):
            if (data := search.data_for(case)) != case.data:
                seeds = itertools.count(case.seed)
                others = (case.model_copy(update={"data": data, "seed": seed}) for seed in seeds)
                mended[index] = next(other for other in others if other.key() not in keys)
                keys.add(mended[index].key())
    return mended


def _is_in_doubt(case: Case) -> bool:
    is_narrow = case.arithmetic == "f16" or (case.arithmetic == "stored" and case.dtype != "f32")
    is_pinned = case.inputs or case.expected or case.tolerance
    return (is_narrow or case.nonfinite == "any") and not is_pinned


def _turn(case: Case) -> tuple[int, ...]:
    """Short sums come first, in case the budget runs out. Among those of a like length the longest
    does, since it may answer for the rest."""
    longest = case.computation.data.longest_sum
    return longest.bit_length() // 3, -longest, math.prod(case.shape)


def _one_row(case: Case) -> tuple[int, ...]:
    reduced, (*leading, last) = case.computation.data.reduced_sizes, case.shape
    return *(size if size in reduced else 1 for size in leading), last


def _first_row(case: Case) -> Case:
    """Or the whole case, if no cut keeps its sums as long."""
    longest = case.computation.data.longest_sum
    cuts = (case.variations([{"shape": x}]) for x in (_one_row(case), (1, *case.shape[1:])))
    return next((x for cut in cuts for x in cut if x.computation.data.longest_sum == longest), case)


class _Extent(NamedTuple):
    sums: tuple[int, ...]
    rows: int

    def is_as_easy_as(self, other: "_Extent") -> bool:
        """A longer sum has a wider bound, and a further row may hold another kind of values."""
        is_shorter = len(self.sums) == len(other.sums) and all(
            own == theirs or _DEGENERATE < own < theirs
            for own, theirs in zip(self.sums, other.sums, strict=True)
        )
        return is_shorter and self.rows >= other.rows


class _Search:
    """Each try costs a reference, so it also answers for the easier or the harder cases that have
    its form and its data."""

    def __init__(self, promises: Promises) -> None:
        self._promises, self._budget = promises, Budget(_BUDGET)
        self._known: defaultdict[object, dict[_Extent, bool]] = defaultdict(dict)

    def data_for(self, case: Case) -> str:
        """A pattern may give each row another kind of values. The plainer ones do not, so one row
        of them speaks for all."""
        form, data = str(form_of(case)), case.computation.data
        row = cache(partial(_first_row, case))

        def has_a_result(name: str, rows: int = 1) -> bool:
            # Whether f16 holds any of the scores far below 0 is chance.
            known = self._known[case.key() if data.holding("far", name) else form, name]
            extent = _Extent(data.sum_lengths, rows)
            for other, answer in known.items():
                if extent.is_as_easy_as(other) if answer else other.is_as_easy_as(extent):
                    return answer
            tried = (case if rows > 1 else row()).model_copy(update={"data": name})
            self._budget.spend(_COST_OF_A_TRY + cost_of(tried.computation.formulas.outputs))
            known[extent] = _has_a_bound(tried, self._promises)
            return known[extent]

        if has_a_result(case.data) or not (plainer := next(filter(has_a_result, _PLAINER), None)):
            return case.data
        rows = math.prod(case.shape) // math.prod(_one_row(case))
        return case.data if has_a_result(case.data, rows) else plainer


@np.errstate(all="ignore")
def _has_a_bound(case: Case, promises: Promises) -> bool:
    specs = {name: spec for name, spec in case.tensor_specs().items() if spec.role == "input"}
    inputs = {name: generate(case, name, spec, case.seed) for name, spec in specs.items()}
    binds = promises.keeps_nonfinite and case.nonfinite == "propagate"
    return any(
        np.any(
            (x.bound < np.inf) & np.logical_not(x.is_unchecked) & (np.isfinite(x.wanted) | binds)
        )
        for piece in reference(case, inputs, promises)
        for x in piece()
    )

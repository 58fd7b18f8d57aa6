"""A search for a lost term that the bound of a long stretch has room for.

The search only picks cases. They are judged as any other, so it cannot blame a right kernel.
"""

import math
import statistics
from collections.abc import Callable, Iterable, Iterator

from opgauge.check.further_runs import SomeCase, affordable_runs, tries_long_sums
from opgauge.formula.arithmetic import ULP
from opgauge.ops import stretches
from opgauge.ops.case import Case

# One of so many terms moves a few of a row's 16-bit outputs by a step.
_LONGEST_STRETCH = 1024
# One of so many moves even a sum that the kernel rounds to bf16.
_SHORT_STRETCH = 32
_FEW_RUNS, _FEW_ELEMENTS = 256, 1 << 24
_CHEAP_RUNS = 64
_BRANCHES = 4
# The part that a causal mask cuts differs in a right kernel too, and must not hide another.
_FOLLOWED = 2


def suspects(case: SomeCase, is_own: bool, size_of: Callable[[Case], float]) -> Iterator[SomeCase]:
    """Cases of `stretches` with a pair of terms in each row, where the kernel seems to lose one.
    `size_of` runs it on a case, and adds up the sizes of its outputs."""
    if not (tries_long_sums(case, is_own) and _is_needed(case)):
        return
    plan = case.computation.data.stretches
    # The last bits of f32 outputs follow the order of a sum. A 16-bit step may be a smaller share.
    noise = ULP * (case.dtype == "f32")

    def at(seed: int) -> SomeCase:
        return case.model_copy(update={"data": stretches.NAME, "seed": seed})

    def oddest(seeds: range, usual_of: Callable[[Iterable[float]], float]) -> dict[float, int]:
        """A seed for each distance from the usual size, the farthest first."""
        sizes = {seed: size_of(at(seed)) for seed in seeds}
        sizes = {seed: size if math.isfinite(size) else -1 for seed, size in sizes.items()}
        usual = usual_of(sizes.values())
        gaps = {seed: size - usual for seed, size in sizes.items()}
        found = {gap * (abs(gap) > noise * usual): seed for seed, gap in gaps.items()}
        return {gap: found[gap] for gap in sorted(found, key=abs, reverse=True)}

    parts = _parts(case)
    # These runs need no reference, so twice as many are affordable.
    first = oddest(range(parts, parts + min(parts, 2 * affordable_runs(case))), statistics.median)
    odd = [gap for gap in first if gap][:_FOLLOWED]
    # Where no part differs, all may lose a term, as from each of the kernel's tiles.
    for gap in odd or list(first)[: affordable_runs(case) >= _CHEAP_RUNS]:
        seed = first[gap]
        # Two of the next four may share the lost column.
        usual_of = statistics.median_low if gap >= 0 else statistics.median_high
        while plan.stretch(seed) > 2:
            seed, *_ = oddest(range(_BRANCHES * seed, _BRANCHES * (seed + 1)), usual_of).values()
        yield at(seed)


def _is_needed(case: Case) -> bool:
    """Sums in f16 may lose terms by right. In a large case, most rows are copies of others."""
    data = case.computation.data
    if case.arithmetic == "f16" or case.tolerance or affordable_runs(case) <= _BRANCHES:
        return False
    is_exact = case.arithmetic == "f32" or (case.arithmetic, case.dtype) == ("stored", "f32")
    return bool(data.stretches.length) and (not is_exact or data.is_beyond_sparse)


def _parts(case: Case) -> int:
    """How many runs share a row's columns at first."""
    stretch, parts = case.computation.data.stretches.stretch, _BRANCHES
    elements = max(spec.size for spec in case.tensor_specs().values())
    few = min(_FEW_RUNS, _FEW_ELEMENTS // elements)
    while stretch(parts) > (_SHORT_STRETCH if 2 * parts <= few else _LONGEST_STRETCH):
        parts *= 2
    return parts

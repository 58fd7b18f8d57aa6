"""Which other declaration a wrong output would be right under."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice, starmap

import numpy as np

from opgauge.formula.arithmetic import Arithmetic
from opgauge.ops.case import Case
from opgauge.tensor.spec import Array
from opgauge.wire.verdict import Problem

# The bound of a longer sum in f16 has room for a lost term.
_LONGEST_NARROW_SUM = 32
# One term of a longer sum is no larger than a 16-bit rounding.
_LONGEST_TELLING_SUM = 1024
_LEAST_16_BIT_ERROR = 2.0**-14
# Fewer errors may well lean one way by chance.
_ENOUGH_TO_LEAN = 64
# Three passes over a row, or nested loops, take several rounds an element.
_LONG_WALK = 16_384
# Of f32, just below 1.
_STEP = 2.0**-24
_ROUGH_CALL = re.compile(
    r"\b((?:native|half)_(?:cos|divide|exp|log|powr|recip|r?sqrt|sin|tan)\d*)\s*\(", re.ASCII
)


def without_long_narrow_sums(arithmetic: Arithmetic, case: Case) -> Arithmetic:
    """A kernel that does sum in f16 gets its hint on the short rows."""
    return arithmetic if _has_short_sums(case) else replace(arithmetic, has_narrow_sums=False)


def is_far_coarser(other: Case, case: Case) -> bool:
    """Whether its arithmetic has room for a real bug. That of three TF32 products has none."""
    return other.arithmetic not in (case.arithmetic, "tf32x3")


def _has_short_sums(case: Case) -> bool:
    return case.computation.data.longest_sum <= _LONGEST_NARROW_SUM


class Errors:
    """A coarse arithmetic's bound is its worst case, which many real bugs fit in too. Its roundings
    are told from those by their usual size, and by going either way."""

    def __init__(self, coarse: Arithmetic) -> None:
        self._usual_most = 2 * max(coarse.narrowing, coarse.factor_error)
        self._wrong = self._usual = self._outward = self._either_way = 0.0

    def add(self, got: Array, wanted: Array, is_wrong: Array, coarse_bound: Array) -> None:
        largest = np.abs(wanted).max(-1, keepdims=True, where=np.isfinite(wanted), initial=0)
        error, wanted, largest, coarse_bound = (
            np.broadcast_to(part, wanted.shape)[is_wrong]
            for part in (got - wanted, wanted, largest, coarse_bound)
        )
        size = np.abs(wanted)
        # An arithmetic that gives an element no bound at all does not explain it.
        is_usual = (np.abs(error) <= self._usual_most * largest) & np.isfinite(coarse_bound)
        self._usual += np.count_nonzero(is_usual & (np.abs(error) >= _LEAST_16_BIT_ERROR * size))
        self._wrong += len(error)
        outward = (error * wanted / largest**2)[is_usual & (largest > 0)]
        self._outward += outward.sum()
        self._either_way += np.abs(outward).sum()

    def look_like_roundings(self) -> bool:
        leans = self._wrong >= _ENOUGH_TO_LEAN and abs(self._outward) > 0.4 * self._either_way
        return 2 * self._usual >= self._wrong and not leans


def hints(case: Case, passed: Collection[str], passes: Callable[[Case], bool]) -> list[str]:
    """`passed` are the tensors that the kernel was given, and `passes` judges its outputs anew."""
    specs = case.tensor_specs()

    def hint(field: str, other: Case) -> str | None:
        theirs, value = other.tensor_specs(), getattr(other, field)
        if any(specs.get(name) != spec for name, spec in theirs.items()):
            return None
        setting = f"{field} = {str(value).lower() if isinstance(value, bool) else value}"
        gone = [name for name in specs if name not in theirs]
        if gone and not set(gone) & set(passed):
            names = " and ".join(f"`{name}`" for name in gone)
            return f"{names} {'is' if len(gone) == 1 else 'are'} never passed: set {setting}"
        keeps_outputs = all(specs[name].role == "input" for name in gone)
        if is_far_coarser(other, case) and case.computation.data.longest_sum > _LONGEST_TELLING_SUM:
            setting += ", but in sums this long a lost term looks the same; try a shorter row"
        return f"passes with {setting}" if keeps_outputs and passes(other) else None

    found: list[str] = []
    for changes in _choices(case):
        others = ((field, x) for field, value in changes for x in case.variations([{field: value}]))
        found += islice(filter(None, starmap(hint, others)), 1)
    return found


def never_passed(case: Case, problems: Iterable[Problem], passed: Collection[str]) -> list[str]:
    """For the unwritten outputs that the kernel was not given. If it was given another, it may
    be meant to write only that one."""
    names = (each.tensor for each in problems if each.tensor not in passed)
    advice = "add it to args"
    if any(x.role == "output" and name in passed for name, x in case.tensor_specs().items()):
        advice += ", or use an op file without it if the kernel has no such output"
    return [f"`{name}` is never passed: {advice}" for name in dict.fromkeys(names)]


def narrower_outputs(case: Case, problems: Sequence[Problem]) -> Iterator[str]:
    """For the outputs of which a half or a quarter was written, and that part is mostly wrong."""
    for name, spec in case.tensor_specs().items():
        counts = {each.kind: each.count or 0 for each in problems if each.tensor == name}
        written, itemsize = spec.size - counts.pop("unwritten", 0), spec.numpy_type.itemsize
        for size in (1, 2) if written < min(spec.size, 2 * sum(counts.values())) else ():
            if written == -(-spec.size * size // itemsize):
                yield (
                    f"`{name}` is {spec.dtype}, but the kernel seems to write {8 * size}-bit "
                    "values; give the tensor that type"
                )


def rough_functions(opencl_sources: Iterable[str]) -> list[str]:
    """Some drivers give these all of f32's bits, so a kernel may fail on only one device."""
    if names := sorted({name for text in opencl_sources for name in _ROUGH_CALL.findall(text)}):
        return [
            f"the source calls {', '.join(names)}, which a driver may compute to about 11 bits; "
            "if the errors are that small, use the plain functions or declare arithmetic = f16"
        ]
    return []


def cancellation(problems: Iterable[Problem]) -> list[str]:
    """For an f32 output. A difference of values near 1 is a multiple of their step, which a small
    value hardly is by chance."""
    shown = [x for each in problems for x in (each.first, each.worst) if x]
    is_close = all(x.got % _STEP == 0 and abs(x.got - x.wanted) <= 4 * _STEP for x in shown)
    if is_close and any(0 < abs(x.got) < 2.0**-8 for x in shown):
        return [
            "the small results seem to be differences of values near 1, as in (x + 1) - 1, which "
            "keeps only multiples of 6e-8; reorder those terms, or give the case a tolerance"
        ]
    return []


def negative_powers(problems: Iterable[Problem]) -> list[str]:
    """For a shader that calls pow. Some compilers make a product of it, and others do not."""
    if any(each.kind == "nonfinite" for each in problems):
        return [
            "the shader calls pow, which is undefined for a base below 0; write x * x for a square"
        ]
    return []


def ended_loops(case: Case, problems: Iterable[Problem]) -> list[str]:
    """For lavapipe."""
    if any(each.kind in ("mismatch", "nonfinite", "unwritten") for each in problems):
        data = case.computation.data
        if max(data.longest_sum, *data.reduced_sizes, case.shape[-1]) >= _LONG_WALK:
            return [
                "lavapipe ends a thread's loops after 65,535 rounds in all; if only such long rows "
                "fail, and one thread walks them, that is the cause, so decline them in `when`"
            ]
    return []


def _choices(case: Case) -> Iterator[list[tuple[str, object]]]:
    """Lists of changes, the strictest first. Only the first of a list that fits is told."""
    for name, field in case.definition.fields.items():
        own = getattr(case, name)
        if isinstance(own, bool):
            yield [(name, not own)]
        elif isinstance(own, str):
            values = sorted(set(field.values) - {own}, key=lambda value: (value == "any", value))
            yield [(name, value) for value in values]
    coarser = ["tf32x3", "tf32"] if case.dtype == "f32" else ["stored"]
    coarser += ["f16"] if case.dtype == "f32" or _has_short_sums(case) else []
    looser = [("nonfinite", "any"), ("rounding", "any"), *(("arithmetic", x) for x in coarser)]
    yield [(name, value) for name, value in looser if value != getattr(case, name)]

"""Whole outputs against the reference."""

import threading
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Literal

import numpy as np

from opgauge.base.parallel import spread
from opgauge.check.compare import (
    BlockErrors,
    Intervals,
    compare,
    printing_error,
    with_expected,
)
from opgauge.check.hints import Errors, cancellation, is_far_coarser, without_long_narrow_sums
from opgauge.check.host_buffer import HostBuffer, bits
from opgauge.check.shared import Shared
from opgauge.check.surroundings import padding_problem
from opgauge.check.tally import Tally
from opgauge.formula.arithmetic import Arithmetic
from opgauge.kernel.promises import Promises
from opgauge.ops.allowance import arithmetic_of
from opgauge.ops.case import Case
from opgauge.ops.premises import Premise
from opgauge.ops.reference import Expectation, Piece, reference_under
from opgauge.tensor.spec import TILE, Array, tiles, widen
from opgauge.wire.verdict import Problem, ProblemKind

# The more a kind says about the cause, the earlier it comes.
_KINDS: tuple[ProblemKind, ...] = ("unwritten", "nonfinite", "mismatch")
# A bound of so many times the value passes any number that a kernel is likely to give.
_ANY_NUMBER = 1e6
_Looseness = Literal["unbounded", "loose", "unchecked"]


@dataclass
class Findings:
    problems: list[Problem] = field(default_factory=list)
    bound_used: float | None = None
    """The largest finite error as a share of its bound. None where outputs are exact, and for a
    repeat under `reuse` that lies within the stored intervals."""
    notes: list[str] = field(default_factory=list)
    is_vacuous: bool = False
    """No element had a bound that means anything, so any output would have passed."""


class Judge:
    """Judges whatever the host buffers of the outputs hold."""

    def __init__(
        self,
        case: Case,
        tensors: Mapping[str, Array],
        outputs: Mapping[str, HostBuffer],
        reuse: bool,
        promises: Promises,
        shared: Shared,
    ) -> None:
        self._shared = shared
        self._case = case
        self._promises = promises
        self._arithmetic = arithmetic_of(case, promises)
        self._worst_piece = 0
        self._tensors = tensors
        self._outputs = outputs
        self._reuse = reuse
        self._printing = {
            name: printing_error(tensors[name]) for name in outputs if name in tensors
        }
        self._intervals: dict[str, Intervals] = {}
        self._tallies: dict[tuple[ProblemKind, str], Tally] = {}
        self._counts: Counter[tuple[str, _Looseness]] = Counter()
        self._lock = threading.Lock()

    @property
    def has_intervals(self) -> bool:
        return bool(self._intervals)

    def surely_passes(self) -> bool:
        """By the intervals that an earlier `judge` stored. False proves nothing."""
        outputs = self._outputs.values()
        return not any(map(padding_problem, outputs)) and all(
            map(self._is_within_intervals, outputs)
        )

    def judge(self, without: Premise | None = None) -> Findings:
        record = {}
        arithmetic = without.dropped_from(self._arithmetic) if without else self._arithmetic
        if self._reuse and not self._intervals and not without:
            record = {name: Intervals(output.spec) for name, output in self._outputs.items()}
        self._tallies, self._counts = {}, Counter()
        pieces = self._reference(arithmetic)
        shares = spread(partial(self._judge_piece, arithmetic, record), pieces)
        self._worst_piece = shares.index(max(shares))
        self._intervals |= record
        problems = [
            self._tallies[kind, name].problem()
            for kind in _KINDS
            for name in self._outputs
            if (kind, name) in self._tallies
        ]
        problems += filter(None, map(padding_problem, self._outputs.values()))
        sizes = {name: self._outputs[name].spec.size for name in sorted(self._outputs)}
        notes = [
            f"{name}: the kernel's arithmetic has no defined result for {count:,} of "
            f"{size:,} elements on these inputs, so any value passes there"
            for name, size in sizes.items()
            if (count := self._counts[name, "unbounded"])
        ]
        notes += [
            f"{name}: most elements have no bound on these inputs, or one above their value, so a "
            "pass says little"
            for name, size in sizes.items()
            if 2 * self._counts[name, "loose"] > size and not problems
        ]
        in_f32 = {name for name, x in self._outputs.items() if x.spec.dtype == "f32"}
        notes += cancellation(each for each in problems if each.tensor in in_f32)
        if self._promises.is_relaxed:
            notes.append("the shader has RelaxedPrecision, so it is held to f16 arithmetic")
        rounded = any(output.spec.is_float for output in self._outputs.values())
        is_vacuous = all(self._counts[name, "unchecked"] == size for name, size in sizes.items())
        return Findings(problems, max(shares) if rounded else None, notes, is_vacuous)

    @np.errstate(all="ignore")
    def is_explained_by(self, other: Case) -> bool:
        """Whether the outputs are right for a case that has the same ones. Most are not, which
        the piece that was worst shows soonest."""
        arithmetic = without_long_narrow_sums(arithmetic_of(other, self._promises), other)
        tensors = {name: x for name, x in self._tensors.items() if name in other.tensor_specs()}
        pieces = list(reference_under(other, tensors, arithmetic))
        is_coarser = is_far_coarser(other, self._case)
        own = list(self.reference()) if is_coarser else []
        errors = Errors(arithmetic)
        for place in np.roll(range(len(pieces)), -self._worst_piece):
            theirs = [each[2] for each in self._all_compared(pieces[place], arithmetic)]
            if any(each.share.max() > 1 for each in theirs):
                return False
            ours = self._all_compared(own[place], self._arithmetic) if own else []
            for (expectation, stored, strict), coarse in zip(ours, theirs, strict=False):
                errors.add(widen(stored), expectation.wanted, strict.share > 1, coarse.bound)
        return not is_coarser or errors.look_like_roundings()

    def reference(self) -> Iterable[Piece]:
        return self._reference(self._arithmetic)

    def _reference(self, arithmetic: Arithmetic) -> Iterable[Piece]:
        anew = partial(reference_under, self._case, self._tensors, arithmetic)
        return self._shared.reference(arithmetic, anew)

    def _all_compared(
        self, piece: Piece, arithmetic: Arithmetic
    ) -> list[tuple[Expectation, Array, BlockErrors]]:
        return [self._compared(each, arithmetic) for each in piece() if not each.is_copy]

    def _is_within_intervals(self, output: HostBuffer) -> bool:
        values = np.atleast_1d(output.values)
        hold = partial(self._intervals[output.name].hold, values)
        return all(spread(hold, tiles(values.shape, 4 * TILE)))

    def _stored(self, expectation: Expectation) -> Array:
        return self._outputs[expectation.output].values.reshape(expectation.view)[expectation.where]

    def _compared(
        self, expectation: Expectation, arithmetic: Arithmetic
    ) -> tuple[Expectation, Array, BlockErrors]:
        name, stored = expectation.output, self._stored(expectation)
        if name in self._printing:
            expectation = with_expected(expectation, self._tensors[name], self._printing[name])
        spec, tolerance = self._outputs[name].spec, self._case.tolerance
        return expectation, stored, compare(stored, expectation, spec, tolerance, arithmetic)

    def _judge_piece(
        self, arithmetic: Arithmetic, record: Mapping[str, Intervals], piece: Piece
    ) -> float:
        used, counts = 0.0, {}
        right: Expectation | None = None
        for expectation in piece():
            output = self._outputs[name := expectation.output]
            right = right if expectation.is_copy else None
            if right and np.array_equal(bits(self._stored(expectation)), bits(self._stored(right))):
                if record:
                    record[name].copy(right, expectation)
            else:
                expectation, stored, comparison = self._compared(expectation, arithmetic)
                if record:
                    record[name].record(expectation, comparison.bound)
                counts = _looseness(expectation, comparison.bound)
                unwritten, share = bits(stored) == output.poison_bits, comparison.share
                if (largest := float(share.max())) > 1 or unwritten.any():
                    self._tally(output, expectation, comparison, stored, unwritten)
                    largest = float(share.max(where=np.isfinite(share), initial=0))
                else:
                    right = expectation
                used = max(used, largest)
            if counts:
                with self._lock:
                    self._counts.update({(name, kind): count for kind, count in counts.items()})
        return used

    def _tally(
        self,
        output: HostBuffer,
        expectation: Expectation,
        comparison: BlockErrors,
        stored: Array,
        unwritten: Array,
    ) -> None:
        got, wanted = widen(stored), expectation.wanted
        if not output.spec.is_float:
            # An integer can be right and look like the poison.
            unwritten &= comparison.share > 1
            # So can one wrong byte in 256.
            unwritten &= stored.itemsize > 1 or 16 * unwritten.sum() > (comparison.share > 1).sum()
        wrong = (comparison.share > 1) & ~unwritten
        nonfinite = wrong & ~np.isfinite(got)
        for kind, mask in zip(_KINDS, (unwritten, nonfinite, wrong & ~nonfinite), strict=True):
            if not mask.any():
                continue
            with self._lock:
                if (key := (kind, output.name)) not in self._tallies:
                    folded = self._case.computation.data.folded(output.name)
                    self._tallies[key] = Tally(kind, output.name, output.spec.shape, folded)
            columns = (got, wanted, comparison.bound, comparison.share)
            self._tallies[key].add(_places(expectation, mask), *(part[mask] for part in columns))


def _looseness(expectation: Expectation, bound: Array) -> dict[_Looseness, int]:
    """A value near 0 has no size of its own to hold its bound against, so it counts as 1."""
    if bound.max() <= 1 and not np.any(expectation.is_unchecked):
        return {}
    is_open = (bound == np.inf) | expectation.is_unchecked
    excess = bound / np.fmax(np.abs(expectation.wanted), 1)
    return {
        "unbounded": int(np.count_nonzero(is_open)),
        "loose": int(np.count_nonzero((excess > 1) | is_open)),
        "unchecked": int(np.count_nonzero((excess > _ANY_NUMBER) | is_open)),
    }


def _places(expectation: Expectation, mask: Array) -> Array:
    """The flat logical indices of a block's marked elements."""
    places = np.zeros((), np.int64)
    for axis, length in enumerate(expectation.view):
        span = expectation.where[axis] if axis < len(expectation.where) else slice(None)
        places = places[..., None] * length + np.arange(*span.indices(length))
    marked: Array = places[mask]
    return marked

"""What is worked out for a case serves all of a host's devices, which take a job's slices in turn.

Small cases are always kept. Larger ones are kept for one slice, if another device may want them.
"""

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import lru_cache

from opgauge.base.parallel import spread
from opgauge.formula.arithmetic import Arithmetic
from opgauge.ops.case import Case
from opgauge.ops.reference import Piece
from opgauge.ops.repetition import repetition_of
from opgauge.tensor.spec import Array

MOST_SMALL_ELEMENTS = 100_000
# A little more than a slice has.
_SMALL_CASES_KEPT = 192
_MOST_BYTES = min(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 16, 8 << 30)
# A value and a bound in float64, for two kinds of arithmetic.
_REFERENCE_BYTES = 32


@dataclass
class Shared:
    is_kept: bool
    _inputs: dict[str, Array] = field(default_factory=dict)
    _references: dict[Arithmetic, list[Piece]] = field(default_factory=dict)

    def input(self, name: str, make: Callable[[], Array]) -> Array:
        if self.is_kept and name not in self._inputs:
            self._inputs[name] = make()
        return self._inputs[name] if self.is_kept else make()

    def reference(
        self, arithmetic: Arithmetic, make: Callable[[], Iterable[Piece]]
    ) -> Iterable[Piece]:
        if self.is_kept and arithmetic not in self._references:
            self._references[arithmetic] = spread(lambda piece: list(piece()).copy, make())
        return self._references[arithmetic] if self.is_kept else make()


SharedFor = Callable[[Case, int], Shared]
"""Given a case, and how many times its values have been renewed."""


def elements_of(case: Case) -> int:
    """The gaps of a view take room too."""
    return sum(max(spec.size, spec.nbytes // 4) for spec in case.tensor_specs().values())


def shared_if_small(case: Case, generation: int) -> Shared:
    is_small = elements_of(case) <= MOST_SMALL_ELEMENTS
    return _small(case.key(), generation) if is_small else Shared(is_kept=False)


@lru_cache(_SMALL_CASES_KEPT)
def _small(case_key: str, generation: int) -> Shared:
    return Shared(is_kept=True)


@dataclass
class SliceCases:
    """The cases of one slice, as many as there is room for."""

    name: object
    _taken: int = 0
    _large: dict[tuple[str, int], Shared] = field(default_factory=dict)

    def shared_for(self, case: Case, generation: int) -> Shared:
        key, shared = (case.key(), generation), shared_if_small(case, generation)
        is_new = not shared.is_kept and key not in self._large
        if is_new and (taken := self._taken + _nbytes(case)) <= _MOST_BYTES:
            self._large[key], self._taken = Shared(is_kept=True), taken
        return self._large.get(key, shared)


def _nbytes(case: Case) -> int:
    repetition, specs = repetition_of(case), case.tensor_specs().values()
    own = sum(map(len, repetition.own)) / repetition.length if repetition else 1
    return sum(
        spec.nbytes if spec.role == "input" else int(own * spec.size * _REFERENCE_BYTES)
        for spec in specs
    )

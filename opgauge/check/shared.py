"""What is worked out for a small case serves all of a host's devices, which take a job's slices
in turn. A larger case is worked out by many threads, and would take too much room."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import lru_cache

from opgauge.base.parallel import spread
from opgauge.check.reference import Piece
from opgauge.formula.arithmetic import Arithmetic
from opgauge.ops.case import Case
from opgauge.tensor.spec import Array

MOST_SHARED_ELEMENTS = 100_000
# A little more than a slice has.
_CASES_KEPT = 192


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


def elements_of(case: Case) -> int:
    """The gaps of a view take room too."""
    return sum(max(spec.size, spec.nbytes // 4) for spec in case.tensor_specs().values())


def shared_by(case: Case, generation: int) -> Shared:
    is_small = elements_of(case) <= MOST_SHARED_ELEMENTS
    return _kept(case.key(), generation) if is_small else Shared(is_kept=False)


@lru_cache(_CASES_KEPT)
def _kept(case_key: str, generation: int) -> Shared:
    return Shared(is_kept=True)

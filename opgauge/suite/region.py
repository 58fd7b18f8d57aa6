"""The shapes that meet a condition, found by moving a wished shape to the nearest one that does."""

import math
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from itertools import islice

from opgauge.formula.graph import Shape
from opgauge.suite.conditions import Clause, Condition, Term, clauses_in, misses

LARGEST = 1 << 26
"""No size beyond this is looked for."""
UP, DOWN = 1, -1

_NEIGHBOURS = 4
_LONGEST_PERIOD = 8192


def resized(shape: Shape, axis: int, size: int) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


class Region:
    def __init__(self, condition: Condition) -> None:
        self.condition = condition
        self.clauses = clauses_in(condition)
        self._moves: dict[tuple[Shape, int, int], Shape] = {}

    def __contains__(self, shape: Shape) -> bool:
        return not misses(self.condition, shape)

    def nearest(self, wish: Shape, axis: int, side: int = 0) -> Shape | None:
        """The other axes give way before `axis` does, and that moves to `side` if it can."""
        shape, others = wish, [each for each in range(len(wish)) if each != axis]
        for moving in (*others, axis) * 2:
            if shape in self:
                return shape
            shape = self._moved(shape, moving, side if moving == axis else 0)
        return shape if shape in self else None

    def beyond(self, shape: Shape, axis: int, size: int, side: int = UP) -> Iterator[Shape]:
        """Those that differ from `shape` only along `axis`, in order from `size` on."""
        while size >= 1:
            found = self._moved(resized(shape, axis, size), axis, side)
            if found not in self or (found[axis] - size) * side < 0:
                return
            yield found
            size = found[axis] + side

    def _moved(self, shape: Shape, axis: int, side: int) -> Shape:
        """Along one axis, to the nearest size at which the fewest clauses fail."""
        if shape not in self and (shape, axis, side) not in self._moves:
            size, best, fewest = shape[axis], shape, misses(self.condition, shape)
            clauses = [
                clause for clause in self.clauses if clause.holds.moves_with(axis, len(shape))
            ]
            may_help = any(clause.holds.at(shape) is False for clause in clauses)
            sizes = _likely_sizes(clauses, shape, axis) if may_help else set()
            for other in sorted(sizes, key=lambda n: ((n - size) * side < 0, abs(n - size), n)):
                if (count := misses(self.condition, resized(shape, axis, other))) < fewest:
                    best, fewest = resized(shape, axis, other), count
                if not fewest:
                    break
            self._moves[shape, axis, side] = best
        return self._moves.get((shape, axis, side), shape)


def _likely_sizes(clauses: list[Clause], shape: Shape, axis: int) -> set[int]:
    size = shape[axis]
    marks = {size, *turns(clauses, shape, axis)}
    divisors = whole_values((term for clause in clauses for term in clause.divisors), shape)
    # A size may be scaled before it is divided, as in `cols * itemsize % 16`.
    steps = {*divisors, math.lcm(*divisors), math.prod(divisors)}
    steps |= {step * factor // 4 for step in steps for factor in (1, 2, 8, 16)} | {1}
    sizes = {1 << power for power in range(LARGEST.bit_length())}
    for mark in marks:
        for step in steps - {0}:
            sizes.update((mark // step + turn) * step for turn in (-1, 0, 1))
        sizes.update(range(mark - _NEIGHBOURS, mark + _NEIGHBOURS))
    for clause in clauses:
        if clause.divisors and clause.holds.at(shape) is False:
            sizes.update(_passing_nearby(clause, shape, axis, marks))
    return {each for each in sizes if 1 <= each <= LARGEST}


def _passing_nearby(clause: Clause, shape: Shape, axis: int, marks: Iterable[int]) -> Iterator[int]:
    """For a remainder other than 0. The gap between the sides says how far off it is."""
    for period in whole_values(clause.divisors, shape):
        for mark in marks if period <= _LONGEST_PERIOD else ():
            if isinstance(off := clause.gap.at(resized(shape, axis, mark)), int):
                yield from (mark - off + turn * period for turn in range(-3, 4))


def turns(clauses: Iterable[Clause], shape: Shape, axis: int) -> list[int]:
    """The sizes along one axis at which a comparison first comes out another way."""
    return sorted({size for clause in clauses for size in _turns(clause.gap, shape, axis)})


def _turns(gap: Term, shape: Shape, axis: int) -> Iterator[int]:
    def sign(size: int) -> int:
        value = gap.at(resized(shape, axis, size))
        return (value > 0) - (value < 0) if isinstance(value, int | float) else 0

    low, high = sign(1), sign(LARGEST)
    # A remainder has no trend, and shows that by being the same at 1 and past a multiple.
    if low == high or sign(LARGEST - 1) != high or (not high and sign(LARGEST + 1) == low):
        return
    for passed in islice((0, high), int(low == 0), 1 + abs(high)):
        yield 1 + bisect_left(
            range(1, LARGEST), True, key=lambda n: (sign(n) - passed) * (high - low) >= 0
        )


def whole_values(terms: Iterable[Term], shape: Shape) -> list[int]:
    values = (term.at(shape) for term in terms)
    return sorted({n for n in values if type(n) is int and 1 < n <= LARGEST})

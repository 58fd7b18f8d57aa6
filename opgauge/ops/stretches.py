"""The pattern `stretches`: every sum of an op has the same terms in each row, in other columns.

A right kernel therefore gives much the same outputs for every seed, but for their places. A search
finds the seed for which they differ, and ends in stretches so short that one lost term outweighs
the ordinary bound. docs/bounds.md describes it.
"""

import math
from collections.abc import Collection, Mapping
from functools import cached_property, partial

import numpy as np

from opgauge.formula.arithmetic import ULP
from opgauge.formula.graph import SUMS, Node, reachable
from opgauge.ops.aiming import TRIED, Model, drawn_sizes, model_of
from opgauge.ops.patterns import Patch, Pattern, zeros
from opgauge.ops.routes import scattered
from opgauge.ops.sparse import SparsePlan, ones
from opgauge.ops.sparse_rows import Rows
from opgauge.tensor.dtypes import StorageType
from opgauge.tensor.spec import Array

NAME = "stretches"

_UNITS = np.array([1.0, 16, 256, 4096])


def stretch_of(columns: int, rows: int, seed: int) -> int:
    """The terms in each row, which come in pairs."""
    return min(2 * math.ceil(len(_part(columns, seed)) / (2 * rows)), columns)


def starts(columns: int, rows: int, seed: int, row: Array) -> Array:
    """How far from its row's end each stretch begins."""
    part, stretch = _part(columns, seed), stretch_of(columns, rows, seed)
    found: Array = np.minimum(part.start + row * stretch, max(part.stop - stretch, 0))
    return found


def _part(columns: int, seed: int) -> range:
    """The columns that the rows share: all for seed 1, and for 2 s and 2 s + 1 each half of those
    of s. The halves overlap where that makes them of one even size."""
    part = range(columns)
    for bit in f"{seed:b}"[1:]:
        half = 2 * math.ceil(len(part) / 4)
        part = part[-half:] if bit == "1" else part[:half]
    return part


class StretchPlan(SparsePlan):
    _uses_factors = True
    _floor = 2.0**-7

    def __init__(
        self,
        outputs: Mapping[Node, StorageType],
        floats: Collection[str],
        free: Collection[str],
        positive: Collection[str],
    ) -> None:
        super().__init__(outputs, floats, free, positive)
        self._outputs = outputs
        self._aimed: dict[int, dict[str, Array]] = {}
        self.length = max((rows.length for rows in self.carriers.values()), default=0)
        # A sound variance may shift a row by its first element, which so must not stand out.
        self._spared = any(rows.has_variance for rows in self.carriers.values())
        fixed = dict.fromkeys(free, 1.0) | dict.fromkeys(self._zeros, 0.0)
        self._inputs: dict[str, Rows | float] = {**fixed, **self.carriers}

    def stretch(self, seed: int) -> int:
        return max(stretch_of(self._columns(x), x.count, seed) for x in self.carriers.values())

    @property
    def has_floor(self) -> bool:
        """Whether some sum's terms never vanish."""
        return any(floor > 2.0**-40 for floor, _ in self._terms)

    def pattern_for(self, tensor: str) -> Pattern | None:
        if routes := self._routes.get(tensor):
            at = partial(self._at, tensor)
            if routes[0].moves:
                return partial(scattered, routes, at, ones)
            return lambda patch: at(routes[0].rows, patch, patch.col)
        if tensor in self.indices:
            return super().pattern_for(tensor)
        return zeros if tensor in self._zeros else ones if tensor in self._free else None

    def _columns(self, rows: Rows) -> int:
        return max(rows.length - self._spared, 1)

    def _at(self, tensor: str, rows: Rows, patch: Patch, col: Array) -> Array:
        """Pairs that cancel. They have many sizes, so that some 16-bit outputs lie next to a
        point where they round the other way, and few bits, so that their sums are nearly exact."""
        layout = self._columns(rows), rows.count, patch.seed
        last = rows.length - 1 - starts(*layout, patch.row)
        is_term = (col <= last) & (col > last - stretch_of(*layout))
        last, col = (np.broadcast_to(each, is_term.shape)[is_term] for each in (last, col))
        pair, is_second = np.divmod(last - col, 2)
        sizes = 1 + (pair + 3) * (79 + 20 * list(self.carriers).index(tensor)) % 128 / 128
        if aimed := self._aims_for(self.stretch(patch.seed)):
            sizes = aimed[tensor][pair % 2]
        values = np.full(is_term.shape, rows.silent, np.float32)
        values[is_term] = rows.value_of(self._unit * np.where(is_second, -sizes, sizes))
        return values

    @cached_property
    def _terms(self) -> list[tuple[float, Array]]:
        """Of each sum: the size of a term that should vanish, and of one at each unit."""
        sums = (x.operands[0] for x in reachable(self._outputs) if x.op in (*SUMS, "cumsum"))
        sizes = dict.fromkeys(self.carriers, np.array([0, *_UNITS]))
        found = []
        for terms in sums:
            if model := model_of([terms], self._inputs, self.length):
                values = model.at(sizes, lambda _: np.zeros(1))[terms]
                floor, *others = np.abs(np.broadcast_to(values, len(_UNITS) + 1))
                found.append((floor, np.array(others)))
        return found

    @cached_property
    def _unit(self) -> float:
        """Terms are made so large that one outweighs the roundings of all that should vanish."""
        outweighs = [each >= 8 * self.length**2 * ULP * floor for floor, each in self._terms]
        return float(_UNITS[np.all([_UNITS > 0, *outweighs], 0).argmax()])

    def _aims_for(self, stretch: int) -> dict[str, Array]:
        """For one 16-bit result a row: two sizes an input, at which a lost term moves it."""
        if stretch not in self._aimed:
            count = max(rows.count for rows in self.carriers.values())
            single = {x: type_ for x, type_ in self._narrow.items() if math.prod(x.shape) <= count}
            model = model_of(single, self._inputs, self.length) if single else None
            self._aimed[stretch] = self._aim(model, single, stretch) if model else {}
        return self._aimed[stretch]

    def _aim(
        self, model: Model, outputs: Mapping[Node, StorageType], stretch: int
    ) -> dict[str, Array]:
        drawn = {name: drawn_sizes([(0, 1)] * 2, seed) for seed, name in enumerate(self.carriers)}
        sizes = {x: self._unit * np.c_[each, -each, np.zeros(TRIED)] for x, each in drawn.items()}
        counts = np.array([*[math.ceil(stretch / 4), stretch // 4] * 2, self.length - stretch])
        # The smallest term may be a third of the average.
        shares = np.r_[[-1 / (3 * stretch)] * 4, 0]
        sums = (node for node in model.nodes if node.op in SUMS)
        steps = sum(model.steps_off(outputs, sizes, counts, shares, node) for node in sums)
        return {name: each[np.argmax(steps)] for name, each in drawn.items()}

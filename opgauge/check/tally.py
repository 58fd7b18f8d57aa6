"""Wrong elements of one kind, gathered block by block and described as a problem."""

import threading

import numpy as np

from opgauge.check.regions import describe
from opgauge.tensor.spec import Array, Folded
from opgauge.wire.verdict import Element, ErrorMap, Problem, ProblemKind

_MAP_ROWS, _MAP_COLS = 16, 32
_WORDING = {
    "mismatch": "wrong",
    "nonfinite": "NaN or infinite",
    "unwritten": "never written",
}


class Tally:
    """Blocks may come from any thread and in any order; the problem is the same."""

    def __init__(
        self, kind: ProblemKind, tensor: str, shape: tuple[int, ...], folded: Folded
    ) -> None:
        self._kind = kind
        self._tensor = tensor
        self._shape = shape
        self._folded = folded
        self._lock = threading.Lock()
        self._rows = np.zeros(folded[0] * folded[2], bool)
        self._cols = np.zeros(folded[1], bool)
        self._cells = np.zeros(
            (min(len(self._rows), _MAP_ROWS), min(folded[1], _MAP_COLS)), np.int64
        )
        self._firsts: list[tuple[int, Element]] = []
        self._worsts: list[tuple[tuple[float, float, int], Element]] = []
        self._last = 0

    def add(self, places: Array, got: Array, wanted: Array, bound: Array, share: Array) -> None:
        """`places` are flat logical indices, rising; the other arrays run beside it."""

        def element(at: int) -> Element:
            index = [int(i) for i in np.unravel_index(places[at], self._shape)]
            return Element(index=index, got=got[at], wanted=wanted[at], bound=bound[at])

        outer, col, inner = np.unravel_index(places, self._folded)
        row = outer * self._folded[2] + inner
        high, wide = self._cells.shape
        cell = row * high // len(self._rows) * wide + col * wide // len(self._cols)
        cells = np.bincount(cell, minlength=high * wide).reshape(high, wide)
        # Where the bound is 0, as for an index, every share is infinite and the distance decides.
        distance = np.where(share == share.max(), np.nan_to_num(np.abs(got - wanted)), -1)
        worst = int(distance.argmax())
        with self._lock:
            self._rows[row] = True
            self._cols[col] = True
            self._cells += cells
            self._last = max(self._last, int(places[-1]))
            self._firsts.append((int(places[0]), element(0)))
            self._worsts.append(((share[worst], distance[worst], -places[worst]), element(worst)))

    def problem(self) -> Problem:
        count, total = int(self._cells.sum()), self._rows.size * self._cols.size
        start, first = min(self._firsts, key=lambda entry: entry[0])
        worst = max(self._worsts, key=lambda entry: entry[0])[1]
        pattern = describe(self._rows, self._cols, count, range(start, self._last + 1))
        message = f"{self._tensor}: {count:,} of {total:,} elements {_WORDING[self._kind]}"
        if pattern and count < total:
            message += f", {pattern.text}"
        if self._kind != "unwritten":
            message += f"; at {worst.index} got {worst.got:.9g}, wanted {worst.wanted:.9g}"
            if worst.bound:
                message += f" within {worst.bound:.2g}"
        return Problem(
            kind=self._kind,
            message=message,
            tensor=self._tensor,
            count=count,
            first=first,
            worst=worst,
            pattern=pattern.text if pattern else None,
            place="grid" if pattern and pattern.is_past_grid else None,
            error_map=self._error_map(),
        )

    def _error_map(self) -> ErrorMap:
        rows, cols = self._rows.size, self._cols.size
        heights, widths = (
            np.diff(-(-np.arange(cells + 1) * length // cells))
            for cells, length in zip(self._cells.shape, (rows, cols), strict=True)
        )
        # Rounded up, so that one wrong element in a million still marks its cell.
        shares = np.ceil(self._cells * 1000 / np.outer(heights, widths)) / 1000
        return ErrorMap(rows=rows, cols=cols, cells=shares.tolist())

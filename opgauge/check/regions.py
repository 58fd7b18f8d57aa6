"""Words for where the wrong elements lie."""

from typing import NamedTuple

import numpy as np

from opgauge.tensor.spec import Array

EVERYWHERE = "every element"
_PERIODS = (2, 3, 4, 8, 16, 32, 64, 128, 256)
_COMMON_GRID_LIMIT = 65_535


class Pattern(NamedTuple):
    text: str
    start: int | None = None
    """Set where all is wrong from this row or element on, and nothing before."""

    @property
    def is_past_grid(self) -> bool:
        return self.start is not None and self.start >= _COMMON_GRID_LIMIT


def describe(rows: Array, cols: Array, count: int, span: range) -> Pattern | None:
    """`rows` and `cols` mark those that hold a wrong element; `span` runs from the first wrong
    element to the last, in logical order. None when they look scattered."""
    total = rows.size * cols.size
    if count == total:
        return Pattern(EVERYWHERE)
    if count == 1 and span.stop < total:
        return None
    is_block = count >= 0.9 * np.count_nonzero(rows) * np.count_nonzero(cols)
    if not is_block and span.stop == total and count >= 0.9 * len(span) and span.start:
        return Pattern(f"elements from {span.start:,} on", span.start)
    # A few wrong elements always lie in a few columns, so that alone says nothing.
    across, down = (
        _along(marks, noun) if is_block or count >= 3 * np.count_nonzero(marks) else None
        for marks, noun in ((cols, "column"), (rows, "row"))
    )
    if across is None:
        return down
    text = f"{across.text} of {down.text.removeprefix('only ')}" if down else across.text
    return Pattern(text)


def _along(marks: Array, noun: str) -> Pattern | None:
    count, length = int(np.count_nonzero(marks)), marks.size
    if count == length:
        return None
    first, last = int(marks.argmax()), length - 1 - int(marks[::-1].argmax())
    some = noun if count == 1 else f"{count:,} {noun}s"
    from_first = Pattern(f"{noun}s from {first:,} on", first)
    if count == last - first + 1:
        if last == length - 1:
            return Pattern(f"only the last {some}") if count < min(first, 16) else from_first
        if first == 0:
            return Pattern(f"only the first {some}")
        which = f"{noun} {first:,}" if count == 1 else f"{noun}s {first:,} to {last:,}"
        return Pattern(f"only {which}")
    # Past a limit an element can be right by chance, as an index often is.
    if first >= 16 and last >= length - 4 and count >= 0.75 * (length - first) >= 12:
        return from_first
    return _periodic(marks, noun, count)


def _periodic(marks: Array, noun: str, count: int) -> Pattern | None:
    for period in _PERIODS:
        if marks.size < 3 * period:
            break
        phases = np.flatnonzero([marks[phase::period].any() for phase in range(period)])
        is_run = len(phases) == phases[-1] - phases[0] + 1
        places = len(phases) * (marks.size // period)
        # A small error hides in some places, so a long run of one phase need not be full.
        if is_run and len(phases) < period and count >= (0.7 if count >= 16 else 0.9) * places:
            which = phases[0] if len(phases) == 1 else f"{phases[0]} to {phases[-1]}"
            return Pattern(f"only {noun}s {which} modulo {period}")
    return None

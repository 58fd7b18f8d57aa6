"""Which elements each cell of an error map stands for."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from opgauge.wire.verdict import ErrorMap


class Cell(NamedTuple):
    y: int
    x: int
    share: float
    where: str


def wrong_cells(error_map: ErrorMap) -> Iterator[Cell]:
    for y, shares in enumerate(error_map.cells):
        rows = _range("row", y, len(error_map.cells), error_map.rows)
        for x, share in enumerate(shares):
            if share > 0:
                columns = _range("column", x, len(shares), error_map.cols)
                yield Cell(y, x, share, f"{rows}, {columns}")


def _range(noun: str, cell: int, cells: int, length: int) -> str:
    first, end = (-(-edge * length // cells) for edge in (cell, cell + 1))
    return f"{noun} {first:,}" if end - first == 1 else f"{noun}s {first:,} to {end - 1:,}"


def shades(error_map: ErrorMap) -> dict[float, str]:
    """By share, an SVG path of the cells that have about that many wrong elements."""
    paths: dict[float, str] = defaultdict(str)
    for y, row in enumerate(error_map.cells):
        for x, share in enumerate(row):
            if share > 0:
                paths[round(share, 1)] += f"M{x} {y}h1v1h-1z"
    return paths

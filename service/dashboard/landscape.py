"""A search's candidates as grids: one for each variant, however many tunables it has."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from opgauge.base.models import TunableValue
from opgauge.reports.wording import choice
from opgauge.wire.timing import TriedCandidate, TuningReport

_MOST_ROWS = 48
_MOST_COLUMNS = 32


@dataclass(frozen=True)
class Grid:
    variant: str
    across: str
    """The tunable with the most values. The others, together, name a row."""
    columns: list[TunableValue]
    rows: dict[str, dict[TunableValue, TriedCandidate]]
    left_out: int


def grids(report: TuningReport) -> list[Grid]:
    """The variant with the quickest candidate comes first."""
    by_variant = defaultdict(list)
    for tried in sorted(report.landscape, key=lambda tried: tried.median_us or math.inf):
        by_variant[tried.variant].append(tried)
    return [_grid(variant, candidates) for variant, candidates in by_variant.items()]


def _grid(variant: str, quickest_first: Sequence[TriedCandidate]) -> Grid:
    def values(name: str) -> list[TunableValue]:
        return list(dict.fromkeys(tried.config.get(name, "") for tried in quickest_first))

    across = max(quickest_first[0].config, key=lambda name: len(values(name)), default="")
    columns = values(across)[:_MOST_COLUMNS]
    rows: dict[str, dict[TunableValue, TriedCandidate]] = {}
    places = {}
    for tried in quickest_first:
        others = {name: value for name, value in tried.config.items() if name != across}
        row, column = choice(None, others), tried.config.get(across, "")
        if column in columns and (row in rows or len(rows) < _MOST_ROWS):
            rows.setdefault(row, {})[column] = tried
            places[row] = [_place(value) for value in others.values()]
    return Grid(
        variant,
        across,
        sorted(columns, key=_place),
        {row: rows[row] for row in sorted(rows, key=places.__getitem__)},
        left_out=len(quickest_first) - sum(map(len, rows.values())),
    )


def _place(value: TunableValue) -> tuple[bool, TunableValue]:
    return isinstance(value, str), value

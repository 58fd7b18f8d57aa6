"""Results counted by job, op, model of device, driver and verdict, so that pages scan none."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

from sqlalchemy import Connection

from opgauge.service.store.database import Upsert, upsert
from opgauge.service.store.tables import tallies

_KEY = [column.name for column in tallies.primary_key]
_SUMS = ("results", "timed", "log_ceiling_sum")


def add(connection: Connection, result_rows: Sequence[Mapping[str, Any]]) -> None:
    sums: dict[tuple[Any, ...], dict[str, float]] = defaultdict(lambda: dict.fromkeys(_SUMS, 0))
    for row in result_rows:
        tally = sums[tuple(row[name] for name in _KEY)]
        tally["results"] += 1
        if 0 < (row["ceiling_fraction"] or 0) < math.inf:
            tally["timed"] += 1
            tally["log_ceiling_sum"] += math.log(row["ceiling_fraction"])
    rows = [dict(zip(_KEY, key, strict=True)) | tally for key, tally in sums.items()]
    connection.execute(_adding(connection.dialect.name), rows)


@cache
def _adding(dialect: str) -> Upsert:
    adding = upsert(dialect, tallies)
    sums = {name: tallies.c[name] + adding.excluded[name] for name in _SUMS}
    return adding.on_conflict_do_update(index_elements=_KEY, set_=sums)

"""Results counted by job, op, model of device, driver and verdict, so that overviews scan none."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

from sqlalchemy import Connection, and_, func, literal_column, select, true

from opgauge.service.store import facets, known_ops
from opgauge.service.store.database import Database, Upsert, upsert
from opgauge.service.store.tables import devices, jobs, tallies
from opgauge.wire.comparison import REPEAT_LABEL
from opgauge.wire.verdict import Verdict

_KEY = [column.name for column in tallies.primary_key]
_SUMS = ("results", "timed", "log_ceiling_sum")


@dataclass(frozen=True)
class Standing:
    """How an op fares on a model of device, with a driver that some device has now."""

    op: str
    model: str
    driver: str
    job_id: str
    """The latest job with a result for it."""
    counts: dict[Verdict, int]
    timed_job_id: str | None
    """The latest job that timed it."""
    ceiling_fraction: float | None
    """The geometric mean in that job."""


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


def standings(db: Database, labels: Mapping[str, str] | None = None) -> list[Standing]:
    """Among the jobs that have those labels."""
    with db.read() as connection:
        latest, timed = (_latest(connection, labels or {}, timed=each) for each in (False, True))
    found = []
    for cell, rows in sorted(latest.items()):
        timing = timed.get(cell, [None])[0]
        found.append(
            Standing(
                *cell,
                job_id=rows[0].job_id,
                counts={row.verdict: row.results for row in rows},
                timed_job_id=timing and timing.job_id,
                ceiling_fraction=timing and math.exp(timing.log_ceiling_sum / timing.timed),
            )
        )
    return found


def _latest(
    connection: Connection, labels: Mapping[str, str], *, timed: bool
) -> dict[tuple[str, str, str], list[Any]]:
    """For each op, model and driver, the tallies of its latest job: one index look-up each."""
    ops = known_ops.met()
    current = select(*devices.c["model", "driver"]).distinct().subquery()
    # The bound is spelt out, as in the partial index, so that the planner can use that index.
    counted = tallies.c.timed > literal_column("0") if timed else true()
    in_cell = (
        tallies.c.op == ops.c.op,
        tallies.c.model == current.c.model,
        tallies.c.driver == current.c.driver,
        *facets.labelled(tallies.c.job, labels),
        # A gate's repeat has only a few of its job's cases, and would hide the rest.
        facets.lacks(tallies.c.job, REPEAT_LABEL),
    )
    newest = select(func.max(tallies.c.job)).where(*in_cell, counted).scalar_subquery()
    cells = (
        select(ops.c.op, current.c.model, current.c.driver, newest.label("job"))
        .select_from(ops.join(current, true()))
        .cte()
        .prefix_with("MATERIALIZED")
    )
    query = (
        select(tallies, jobs.c.id.label("job_id"))
        .select_from(cells)
        .join(tallies, and_(*(tallies.c[column.name] == column for column in cells.c)))
        .join(jobs, jobs.c.number == tallies.c.job)
        .where(counted)
    )
    found = defaultdict(list)
    for row in connection.execute(query):
        found[row.op, row.model, row.driver].append(row)
    return found

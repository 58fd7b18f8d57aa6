"""One job's results: counted, grouped by cause, and listed a page at a time."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import Literal

from sqlalchemy import ColumnElement, Connection, Select, case, func, select

from opgauge.service.dashboard.queries import causes
from opgauge.service.store import comparisons, results
from opgauge.service.store.tables import results as table
from opgauge.service.store.tables import tallies
from opgauge.wire.coverage import Covered, coverage_of
from opgauge.wire.result import Result
from opgauge.wire.verdict import HARMLESS

Order = Literal["failures", "case", "ceiling", "time"]

PAGE_ROWS = 100
_MOST_CAUSES = 12
_MOST_COVERED = 5_000
_RANK = case({"pass": 1, "unsupported": 2}, value=table.c.verdict, else_=0)
_ORDERS: dict[Order, ColumnElement[object] | ColumnElement[int]] = {
    "failures": _RANK,
    "case": table.c.case_index,
    "ceiling": table.c.ceiling_fraction.nulls_last(),
    "time": table.c.median_us.desc().nulls_last(),
}


def counts(connection: Connection, job: int) -> dict[tuple[str, str], Counter[str]]:
    """By model and op, the results of each verdict."""
    found: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    for row in connection.execute(select(tallies).where(tallies.c.job == job)):
        found[row.model, row.op][row.verdict] += row.results
    return dict(found)


def by_cause(connection: Connection, job: int) -> tuple[list[causes.Cause], int]:
    """The largest few, and how many there are."""
    cause = ("op", "kernel_name", "verdict", "fault")
    query = select(*table.c["id", "model", "shrunk", *cause]).order_by(table.c.slot)
    failures = connection.execute(query.where(table.c.job == job, table.c.verdict.not_in(HARMLESS)))
    groups = sorted(causes.grouped(failures, *cause), key=len, reverse=True)
    return [causes.Cause.of(connection, rows) for rows in groups[:_MOST_CAUSES]], len(groups)


def covered(connection: Connection, job: int, op: str, model: str) -> tuple[list[Covered], int]:
    """What the job's first results of that op on that model cover, and how many are left out."""
    query = _results_of(job, {"op": op, "model": model}).order_by(table.c.slot)
    ids = connection.scalars(query).all()
    found = comparisons.load(connection, ids[:_MOST_COVERED], light=True)
    return coverage_of(found), len(ids) - len(found)


def listed(
    connection: Connection, job: int, equal: dict[str, str | None], order: Order, page: int
) -> tuple[list[Result], int]:
    """A page of those whose columns have the given values, and how many there are in all."""
    query = _results_of(job, equal)
    total = connection.execute(query.with_only_columns(func.count())).scalar_one()
    query = query.order_by(_ORDERS[order], table.c.slot)
    ids = connection.scalars(query.offset((page - 1) * PAGE_ROWS).limit(PAGE_ROWS)).all()
    return results.load(connection, ids, light=True), total


def shrunk_sibling(connection: Connection, job: int, fault: str) -> Result | None:
    """Only the first result of each fault is shrunk."""
    query = select(table.c.id).where(table.c.job == job, table.c.fault == fault, table.c.shrunk)
    found = results.load(connection, connection.scalars(query.limit(1)).all(), light=True)
    return found[0] if found else None


def _results_of(job: int, equal: Mapping[str, str | None]) -> Select[int]:
    # As expressions, so that the job's index is used and not that of a verdict or an op.
    asked = [table.c[name].concat("") == value for name, value in equal.items() if value]
    return select(table.c.id).where(table.c.job == job, *asked)

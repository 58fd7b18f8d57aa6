"""One job's results: counted, grouped by cause, and listed a page at a time."""

from collections import Counter, defaultdict
from typing import Any, Literal

from sqlalchemy import ColumnElement, Connection, case, func, select

from opgauge.service.dashboard.queries import causes
from opgauge.service.store import comparisons, results
from opgauge.service.store.tables import outcomes, tallies
from opgauge.service.store.tables import results as table
from opgauge.wire.coverage import Covered, coverage_of
from opgauge.wire.result import Result
from opgauge.wire.verdict import HARMLESS

Order = Literal["failures", "case", "ceiling", "time"]

PAGE_ROWS = 100
_MOST_CAUSES = 12
_MOST_TRIED = 24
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


def grouped(connection: Connection, job: int) -> tuple[list[causes.Cause], int]:
    failed = (table.c.job == job, table.c.verdict.not_in(HARMLESS))
    failures = select(*table.c[causes.COLUMNS]).where(*failed).subquery()
    return causes.among(connection, failures, _MOST_CAUSES)


def most_telling(connection: Connection, job: int, witness: Result) -> Result:
    """Of the results with the witness's fault, one that shows where the fault lies. A kernel that
    drops the tail of a row writes nothing at all of a short one, which tells little."""
    if witness.fault is None or witness.verdict != "fail":
        return witness
    same = select(table.c.id).where(table.c.job == job, table.c.fault == witness.fault)
    ids = connection.scalars(same.order_by(table.c.slot)).all()
    tried = [witness.id, *ids[:: max(len(ids) // _MOST_TRIED, 1)]]
    query = select(*outcomes.c["result", "outcome"]).where(outcomes.c.result.in_(tried))
    problems = {row.result: row.outcome.get("problems") for row in connection.execute(query)}
    best = max(tried, key=lambda each: _telling(problems.get(each) or []))
    return witness if best == witness.id else results.load(connection, [best], light=True)[0]


def _telling(problems: list[dict[str, Any]]) -> tuple[bool, bool]:
    """Whether some elements are right, and whether the wrong ones then lie in a pattern."""
    lead = problems[0] if problems else {}
    shape = lead.get("error_map")
    is_partial = bool(shape and (lead.get("count") or 0) < shape["rows"] * shape["cols"])
    return is_partial, is_partial and bool(lead.get("pattern"))


def covered(connection: Connection, job: int) -> tuple[list[Covered], int]:
    """What the job's first results cover, and how many those are."""
    query = select(table.c.id).where(table.c.job == job).order_by(table.c.slot)
    ids = connection.scalars(query.limit(_MOST_COVERED)).all()
    return coverage_of(comparisons.load(connection, ids, light=True)), len(ids)


def listed(
    connection: Connection, job: int, equal: dict[str, str | None], order: Order, page: int
) -> tuple[list[Result], int]:
    """A page of those whose columns have the given values, and how many there are in all."""
    # As expressions, so that the job's index is used and not that of a verdict or an op.
    asked = [table.c[name].concat("") == value for name, value in equal.items() if value]
    query = select(table.c.id).where(table.c.job == job, *asked)
    total = connection.execute(query.with_only_columns(func.count())).scalar_one()
    query = query.order_by(_ORDERS[order], table.c.slot)
    ids = connection.scalars(query.offset((page - 1) * PAGE_ROWS).limit(PAGE_ROWS)).all()
    return results.load(connection, ids, light=True), total


def shrunk_sibling(connection: Connection, job: int, fault: str) -> Result | None:
    """Only the first result of each fault is shrunk."""
    query = select(table.c.id).where(table.c.job == job, table.c.fault == fault, table.c.shrunk)
    found = results.load(connection, connection.scalars(query.limit(1)).all(), light=True)
    return found[0] if found else None

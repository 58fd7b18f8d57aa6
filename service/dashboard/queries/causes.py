"""Failures, grouped by what seems to cause them."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, FromClause, Row, case, func, select

from opgauge.service.store import results
from opgauge.wire.result import Result

COLUMNS = ("id", "job", "op", "kernel_name", "model", "verdict", "fault", "shrunk")


@dataclass(frozen=True)
class Cause:
    witness: Result
    """One with a shrunk case, where there is one."""
    count: int
    models: list[str]


def among(connection: Connection, failures: FromClause, most: int) -> tuple[list[Cause], int]:
    """The first few, and how many there are: the newest job's first, and in a job the largest.

    `failures` has the results' `COLUMNS`.
    """
    column = failures.c
    cause = (column.job, column.op, column.kernel_name, column.verdict, column.fault)
    query = select(
        *cause,
        column.model,
        func.count().label("results"),
        func.min(column.id).label("first"),
        func.min(case((column.shrunk, column.id))).label("shrunk"),
    ).group_by(*cause, column.model)
    by_cause = defaultdict(list)
    for row in connection.execute(query):
        by_cause[row[: len(cause)]].append(row)
    groups = sorted(by_cause.values(), key=lambda rows: (-rows[0].job, -_size(rows), _lead(rows)))
    witnesses = results.load(connection, [_lead(rows) for rows in groups[:most]], light=True)
    found = [
        Cause(witness, _size(rows), [row.model for row in rows])
        for witness, rows in zip(witnesses, groups, strict=False)
    ]
    return found, len(groups)


def _size(rows: Sequence[Row[*tuple[Any, ...]]]) -> int:
    return sum(row.results for row in rows)


def _lead(rows: Sequence[Row[*tuple[Any, ...]]]) -> int:
    return int(min([row.shrunk for row in rows if row.shrunk] or [row.first for row in rows]))

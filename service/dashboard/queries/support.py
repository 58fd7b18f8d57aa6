"""The support matrix: how the series of a branch stand, by kernel, op, form, type and device."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from sqlalchemy import Connection, Row, func, select

from opgauge.ops import AnyCase
from opgauge.service.dashboard.queries.branch_view import View
from opgauge.service.store import cases
from opgauge.service.store.states.cells import SUMS
from opgauge.service.store.tables import jobs, series_states, support_cells
from opgauge.wire.device import Device

BY_OP = ("op", "kernel")
BY_FORM = (*BY_OP, "form", "dtype")

Only = Literal["broken", "slower"]

_state = series_states.c


class Cell(NamedTuple):
    passed: int
    failed: int
    declined: int
    timed: int
    log_share_sum: float

    @property
    def counts(self) -> dict[str, int]:
        every = {"fail": self.failed, "pass": self.passed, "unsupported": self.declined}
        return {verdict: count for verdict, count in every.items() if count}

    @property
    def share(self) -> float | None:
        """Of the ceiling: the geometric mean over the cases that were timed."""
        return math.exp(self.log_share_sum / self.timed) if self.timed else None


@dataclass(frozen=True)
class Matrix:
    rows: dict[tuple[str, ...], dict[str, Cell]]
    """Cells by model, for each value of the fields that the matrix is by."""
    models: dict[str, Device]
    total: int
    """How many rows there are on all pages."""


@dataclass(frozen=True)
class Entry:
    """One series."""

    state: Row[Any]
    case: AnyCase
    jobs: Mapping[int, Row[Any]]


def matrix(
    connection: Connection,
    view: View,
    models: Mapping[str, Device],
    by: Sequence[str],
    op: str | None = None,
    rows: slice = slice(None),
) -> Matrix:
    cell = support_cells.c
    wanted = [*view.conditions(support_cells), *([cell.op == op] if op else [])]
    every = map(tuple, connection.execute(select(*cell[tuple(by)]).where(*wanted).distinct()))
    order = sorted(every, key=lambda key: (key[:2], key[2:3] != ("default",), key))
    found: dict[tuple[str, ...], dict[str, Cell]] = {key: {} for key in order[rows]}
    query = (
        select(cell.model, *cell[tuple(by)], *(func.sum(cell[name]) for name in SUMS))
        .where(*wanted, cell.op.in_({key[0] for key in found}))
        # In the order of the table's key, so that nothing is sorted.
        .group_by(*(key for key in support_cells.primary_key if key.name in (*by, "model")))
    )
    for row in connection.execute(query):
        if (cells := found.get(row[1 : -len(SUMS)])) is not None:
            cells[row[0]] = Cell(*row[-len(SUMS) :])
    ran = {model for cells in found.values() for model in cells}
    return Matrix(found, {key: each for key, each in models.items() if key in ran}, len(order))


def entries(
    connection: Connection, view: View, place: Mapping[str, str], only: Only | None, rows: slice
) -> tuple[list[Entry], int]:
    """With how many there are on all pages. What is broken comes first, then what is slower."""
    wanted = [*view.conditions(series_states), *(_state[k] == v for k, v in place.items())]
    if view.kernel is None and not only:
        # With every kernel spelt out, the index leads to the op.
        wanted.append(
            _state.kernel.in_(select(support_cells.c.kernel).filter_by(branch=view.branch))
        )
    if only:
        wanted.append(_state["failure" if only == "broken" else "slowed_in"].is_not(None))
    order = (_state.failure.is_(None), _state.slowed_in.is_(None), _state.verdict == "pass")
    shown = (column for column in _state if column.name != "paces")
    query = select(*shown).where(*wanted).order_by(*order, _state.result, _state.series)
    states = connection.execute(query.slice(rows.start, rows.stop)).all()
    by_key = cases.load(connection, (state.case_key for state in states))
    numbers = {n for state in states for n in (state.attempt, state.broke_in, state.slowed_in)}
    of_jobs = select(*jobs.c["number", "id", "labels", "created_at"])
    named = {
        row.number: row for row in connection.execute(of_jobs.where(jobs.c.number.in_(numbers)))
    }
    total = connection.execute(select(func.count()).where(*wanted)).scalar_one()
    return [Entry(state, by_key[state.case_key], named) for state in states], total

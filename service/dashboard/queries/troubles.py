"""What is broken or slower on a branch, however long ago it began."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from sqlalchemy import Column, Connection, exists, func, select

from opgauge.service.dashboard.queries.branch_view import View
from opgauge.service.dashboard.queries.causes import Cause, grouped
from opgauge.service.store import results
from opgauge.service.store.states.state import State
from opgauge.service.store.tables import branches as branch_table
from opgauge.service.store.tables import jobs, series_states, support_cells
from opgauge.service.store.tables import results as result_table
from opgauge.wire.comparison import Effect
from opgauge.wire.result import Result

_MOST_SHOWN = 8
_MOST_READ = 5_000

_state = series_states.c


@dataclass(frozen=True)
class Break:
    """Series of one kernel that one job broke, and that now fail in one way."""

    cause: Cause
    """Of their latest failures."""
    since: str
    """The id of the job that first failed."""
    is_declined: bool
    """The kernel no longer takes them, which mends nothing."""


@dataclass(frozen=True)
class Slowdown:
    """The worst of the series that one job slowed, of one kernel and op on one device."""

    result: Result
    effect: Effect
    others: int
    latest_us: float

    @property
    def has_moved(self) -> bool:
        return abs(self.latest_us / self.effect.new_us - 1) > self.effect.threshold


def breaks(connection: Connection, view: View) -> list[Break]:
    """The newest first, and in a job the largest."""
    broken = (
        select(*_state["failure", "broke_in", "kernel", "op", "model"])
        .add_columns((_state.verdict == "unsupported").label("is_declined"))
        .where(*view.conditions(series_states), _state.failure.is_not(None))
        .order_by(_state.broke_in.desc())
        .limit(_MOST_READ)
        .subquery()
    )
    query = select(broken, *result_table.c["id", "verdict", "fault", "shrunk"])
    query = query.join(result_table, result_table.c.id == broken.c.failure)
    rows = connection.execute(query.order_by(*result_table.c["job", "slot"]))
    groups = grouped(rows, "broke_in", "kernel", "op", "verdict", "fault", "is_declined")
    groups = sorted(groups, key=lambda rows: (-rows[0].broke_in, -len(rows)))[:_MOST_SHOWN]
    ids = _job_ids(connection, (rows[0].broke_in for rows in groups))
    return [
        Break(Cause.of(connection, rows), ids[rows[0].broke_in], bool(rows[0].is_declined))
        for rows in groups
    ]


def slowdowns(connection: Connection, view: View) -> list[Slowdown]:
    """The newest first, and in a job the worst."""
    query = (
        select(*_state["series", "slowed_in", "slowdown", "kernel", "op", "model"])
        .where(*view.conditions(series_states), _state.slowed_in.is_not(None))
        .order_by(_state.slowed_in.desc())
        .limit(_MOST_READ)
    )
    rows = sorted(connection.execute(query), key=lambda row: (-row.slowed_in, -row.slowdown))
    found = []
    for group in grouped(rows, "slowed_in", "kernel", "op", "model")[:_MOST_SHOWN]:
        worst = select(series_states).filter_by(branch=view.branch, series=group[0].series)
        # It may have been mended in the meantime.
        if (row := connection.execute(worst).first()) and (pace := State.of(row).slow_pace):
            (result,) = results.load(connection, [pace.suspects[0].result], light=True)
            effect = Effect.model_validate(pace.effect)
            found.append(Slowdown(result, effect, len(group) - 1, pace.latest.us))
    return found


def is_timed(connection: Connection, view: View) -> bool:
    query = select(support_cells.c.timed).where(*view.conditions(support_cells))
    return bool(connection.scalar(query.where(support_cells.c.timed > 0).limit(1)))


def checked(connection: Connection, branches: Sequence[str], kernel: str | None) -> set[str]:
    """The branches on which some case has passed or failed."""
    cell = support_cells.c
    ran = exists().where(cell.branch == branch_table.c.name, cell.passed + cell.failed > 0)
    ran = ran if kernel is None else ran.where(cell.kernel == kernel)
    query = select(branch_table.c.name).where(branch_table.c.name.in_(branches), ran)
    return set(connection.scalars(query))


def counts(
    connection: Connection, branches: Sequence[str], kernel: str | None
) -> dict[str, tuple[int, int]]:
    """By branch, how many of its series are broken, and how many are slower."""

    def having(column: Column[int]) -> dict[str, int]:
        query = select(_state.branch, func.count()).group_by(_state.branch)
        query = query.where(_state.branch.in_(branches), column.is_not(None))
        if kernel is not None:
            # With a suffix, or SQLite would read every series of the kernel.
            query = query.where(_state.kernel.concat("") == kernel)
        return dict(connection.execute(query).all())

    broken, slower = having(_state.failure), having(_state.slowed_in)
    return {branch: (broken.get(branch, 0), slower.get(branch, 0)) for branch in branches}


def _job_ids(connection: Connection, numbers: Iterable[int]) -> dict[int, str]:
    query = select(*jobs.c["number", "id"]).where(jobs.c.number.in_(set(numbers)))
    return {row.number: row.id for row in connection.execute(query)}

"""Keeps the states current. A run in its turn moves one on. After a run that comes late, as that
of an old commit does, the series' history is gone through again."""

import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import cache
from typing import Any, TypeVar

from sqlalchemy import Connection, bindparam, delete, func, insert, select

from opgauge.gate import compare as gate
from opgauge.gate.repeats import Runs
from opgauge.gate.speed import NOISE_MODELS
from opgauge.service.store import branches, devices, results
from opgauge.service.store.database import Upsert, upsert
from opgauge.service.store.states import cells
from opgauge.service.store.states.state import BUILT_IN, Run, State
from opgauge.service.store.tables import (
    branch_jobs,
    cases,
    declines,
    jobs,
    outcomes,
    series_states,
    support_cells,
)
from opgauge.service.store.tables import results as result_table
from opgauge.wire.comparison import Effect
from opgauge.wire.timing import Timing

_KEYS_AT_ONCE = 200
_RESULTS_AT_ONCE = 10_000
_PLACE = ("branch", "place", "attempt")
_OF_A_RESULT = [name for name in Run._fields if name not in _PLACE]
_STATES = select(series_states).where(
    series_states.c.branch.in_(bindparam("branches")),
    series_states.c.series.in_(bindparam("series")),
)
_OUTCOMES = select(*outcomes.c["result", "outcome"]).where(outcomes.c.result.in_(bindparam("ids")))
_CASES = select(cases).where(cases.c.key.in_(bindparam("keys")))

_Key = TypeVar("_Key")
_States = dict[tuple[str, str], State]
"""By branch and series."""


def note_results(connection: Connection, job: int, rows: Iterable[Mapping[str, Any]]) -> None:
    """A result that was lost says nothing of its kernel."""
    found = [{k: row[k] for k in _OF_A_RESULT} for row in rows if row["verdict"] != "lost"]
    _note(connection, job, found)


def note_declined(connection: Connection, job: int, series: Collection[str]) -> None:
    for some in _batches(sorted(series)):
        connection.execute(insert(declines), [{"series": key, "job": job} for key in some])
        _note(connection, job, [{"series": key, "verdict": "unsupported"} for key in some])


def fill(connection: Connection, branch: str | None = None) -> None:
    """Works out that branch anew, or all, unless its jobs are just those that it had."""
    if not branches.enter_anew(connection, branch):
        return
    for table in (series_states, support_cells):
        connection.execute(delete(table).filter_by(**{"branch": branch} if branch else {}))
    query = select(result_table.c.series, func.count()).group_by(result_table.c.series)
    if branch is not None:
        on_it = select(branch_jobs.c.job).filter_by(branch=branch)
        query = query.where(result_table.c.job.in_(on_it))
    for series in _of_few_results(connection.execute(query).all()):
        _save(connection, _replayed(connection, series, branch).values(), cells.Changes())


def _note(connection: Connection, job: int, found: Sequence[Mapping[str, Any]]) -> None:
    if not found or (placed := branches.hold(connection, job)) is None:
        return
    branch, place = placed.branch, {name: getattr(placed, name) for name in _PLACE}
    runs, judge = [Run(**fields, **place) for fields in found], _Judge(connection)
    series = {run.series for run in runs}
    wanted = {"branches": _with_main(branch), "series": list(series)}
    states = {(r.branch, r.series): State.of(r) for r in connection.execute(_STATES, wanted)}
    changes = cells.Changes()
    own = {key: states[branch, key] for key in series if (branch, key) in states}
    for state in own.values():
        changes.count(state, -1)
    late = [run for run in runs if run.series in own and own[run.series].is_past(run)]
    unsure = {run.series for run in late if own[run.series].may_depend_on(run, judge)}
    skipped = {run.series for run in late}
    _follow(connection, states, [run for run in runs if run.series not in skipped])
    for some in _batches(sorted(unsure)):
        states |= _replayed(connection, some, branch)
    _save(connection, [state for state in states.values() if state.branch == branch], changes)


def _replayed(connection: Connection, series: Sequence[str], branch: str | None) -> _States:
    ran = (
        select(*result_table.c[tuple(_OF_A_RESULT)], *branch_jobs.c[_PLACE])
        .join(branch_jobs, branch_jobs.c.job == result_table.c.job)
        .where(result_table.c.series.in_(series), result_table.c.verdict != "lost")
    )
    declined = (
        select(declines.c.series, *branch_jobs.c[_PLACE])
        .join(branch_jobs, branch_jobs.c.job == declines.c.job)
        .where(declines.c.series.in_(series))
    )
    # With a suffix, or SQLite would try every job of the branch with every series.
    mine = [branch_jobs.c.branch.concat("").in_(_with_main(branch))] if branch else []
    runs = [Run(**row._mapping) for row in connection.execute(ran.where(*mine))]
    for row in connection.execute(declined.where(*mine)):
        runs.append(Run(**row._mapping, verdict="unsupported"))
    states: _States = {}
    _follow(connection, states, sorted(runs, key=lambda r: (r.place, r.attempt, r.id or 0)))
    return {key: state for key, state in states.items() if branch in (None, state.branch)}


def _follow(connection: Connection, states: _States, runs: Sequence[Run]) -> None:
    judge = _Judge(connection)
    new = {run.case_key for run in runs if (run.branch, run.series) not in states}
    stored = connection.execute(_CASES, {"keys": list(new)}) if new else ()
    briefs = {row.key: row.body for row in stored}
    for run in runs:
        if (key := (run.branch, run.series)) not in states:
            if run.id is None:
                continue
            brief, kernel = briefs[run.case_key], run.kernel_name or BUILT_IN
            kind = (brief["op"], cells.form_of(brief), brief.get("dtype", "f32"))
            states[key] = State(*key, kernel, *kind, run.model, run.case_key)
        mains = (states.get((name, run.series)) for name in _with_main(run.branch)[1:])
        states[key].follow(run, judge, next(filter(None, mains), None))


def _save(connection: Connection, states: Collection[State], changes: cells.Changes) -> None:
    judge, rows = _Judge(connection), []
    _hold_against_peaks(connection, states)
    for state in states:
        for pace in state.paces:
            pace.settle(judge)
        changes.count(state, 1)
        rows.append(state.as_row())
    if rows:
        connection.execute(_saving(connection.dialect.name), rows)
    changes.save(connection)


def _hold_against_peaks(connection: Connection, states: Iterable[State]) -> None:
    """A run knows its share of the copy, which says little where arithmetic limits the case. The
    share that counts is in its outcome, and only the last is worth reading."""
    timed = {state.paces[0].latest.result: state for state in states if state.share}
    for ids in _batches(list(timed)):
        for row in connection.execute(_OUTCOMES, {"ids": ids}):
            if 0 < (share := Timing(**row.outcome["timing"]).share) < math.inf:
                timed[row.result].share = share


@cache
def _saving(dialect: str) -> Upsert:
    adding = upsert(dialect, series_states)
    # What an index of cells is by never changes, and is left alone so that the index is too.
    fixed = {"branch", "series", *(column.name for column in support_cells.primary_key)}
    latest = {column.name: column for column in adding.excluded if column.name not in fixed}
    return adding.on_conflict_do_update(index_elements=["branch", "series"], set_=latest)


def _with_main(branch: str) -> list[str]:
    return [branch] if branch in branches.MAIN else [branch, *branches.MAIN]


def _batches(keys: Sequence[_Key]) -> Iterable[Sequence[_Key]]:
    return (keys[at : at + _KEYS_AT_ONCE] for at in range(0, len(keys), _KEYS_AT_ONCE))


def _of_few_results(counted: Iterable[tuple[str, int]]) -> Iterator[list[str]]:
    """Batches of series. PostgreSQL ends a transaction whose client works for long on one."""
    batch, total = list[str](), 0
    for series, count in counted:
        batch.append(series)
        total += count
        if total >= _RESULTS_AT_ONCE or len(batch) == _KEYS_AT_ONCE:
            yield batch
            batch, total = [], 0
    if batch:
        yield batch


class _Judge:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def least_step(self, description: str) -> float:
        device = devices.load(self._connection, [description])[description]
        return 1 + NOISE_MODELS[device.kind].threshold

    def slowdown(self, job: int, new: Sequence[int], past: Sequence[int]) -> Effect | None:
        loaded = results.load(self._connection, [*new, *past], light=True)
        runs, before = Runs(loaded[: len(new)]), loaded[len(new) :]
        total = self._connection.scalar(select(jobs.c.total).where(jobs.c.number == job)) or 0
        try:
            (change,) = gate.compare(runs.first.job_id, [runs], before, picked_from=total).changes
        except (ArithmeticError, ValueError):
            # Senseless figures show no slowdown, and must not keep a result from the store.
            return None
        return change.effect if change.kind == "slower" else None

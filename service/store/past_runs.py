"""Which of a baseline's results the gate needs, found without reading its whole history."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from sqlalchemy import CTE, Connection, Row, Subquery, case, func, select

from opgauge.base import limits
from opgauge.gate.compare import HISTORY
from opgauge.gate.history import BaseJob
from opgauge.gate.repeats import FAILURES
from opgauge.service.store import decisions, specs
from opgauge.service.store.tables import descriptions, jobs, results, tallies
from opgauge.wire.comparison import COMMIT_LABEL
from opgauge.wire.report import OPEN, RED
from opgauge.wire.result import Result

_column = results.c
_Bases = dict[int, tuple[str, BaseJob]]
"""By number, each with its id."""


class _Run(NamedTuple):
    id: int
    job: int
    series: str
    driver: str
    cache: str | None
    verdict: str
    place: int


def find(
    connection: Connection,
    job: Row[Any],
    place: int | None,
    earlier: Subquery,
    new: Iterable[Result],
) -> tuple[list[int], dict[str, BaseJob]]:
    """The ids of those results, newest first, and their jobs by id.

    The time of the job's drivers and of the one before is read first. Only the series that it
    leaves open are then read from their beginning."""
    own = defaultdict(set)
    for result in new:
        own[result.series].add(result.device.driver)
    began = _first_jobs(connection, job.number)
    oldest = min((began[driver] for drivers in own.values() for driver in drivers), default=0)
    recent = max((first for first in began.values() if first < oldest), default=0)
    kept: list[_Run] = []
    bases: _Bases = {}
    for since in (recent, 0):
        history = _history(connection, job.number, earlier, list(own), since)
        places = {run.job: run.place for runs in history.values() for run in runs}
        bases |= _base_jobs(connection, job, place, places)
        for series, runs in history.items():
            drivers, settled_at = _drivers_that_count(runs, own[series], bases)
            if min(settled_at, *(began[driver] for driver in drivers)) >= since:
                kept += [run for run in runs if run.driver in drivers]
                del own[series]
        if not own or not since:
            break
    kept.sort(key=lambda run: (-run.place, -run.job, run.id))
    return [run.id for run in kept], dict(bases.values())


def _first_jobs(connection: Connection, job: int) -> Mapping[str, int]:
    """By driver, the first job that ran one of this job's ops on one of its models of device."""
    own = select(*tallies.c["op", "model"]).where(tallies.c.job == job).distinct().subquery()
    known = select(*descriptions.c["model", "driver"]).distinct().subquery()
    first = select(func.min(tallies.c.job)).filter_by(
        op=own.c.op, model=own.c.model, driver=known.c.driver
    )
    each = select(known.c.driver, first.scalar_subquery().label("job"))
    firsts = each.join_from(own, known, own.c.model == known.c.model).subquery()
    query = select(firsts.c.driver, func.min(firsts.c.job)).group_by(firsts.c.driver)
    return defaultdict(int, {driver: n for driver, n in connection.execute(query) if n})


def _history(
    connection: Connection, job: int, earlier: Subquery, series: Sequence[str], since: int
) -> dict[str, list[_Run]]:
    """By series, its newest runs from that job on, newest first."""
    first, last = connection.execute(select(func.min(earlier.c.job), func.max(earlier.c.job))).one()
    history = defaultdict(list)
    for start in range(0, len(series), limits.PAGE_ITEMS):
        some = series[start : start + limits.PAGE_ITEMS]
        runs = _runs_among(connection, earlier, some, max(first or 0, since), last or 0)
        for run in _newest_of_each_kind(connection, job, runs):
            history[run.series].append(run)
    return history


def _runs_among(
    connection: Connection, earlier: Subquery, series: Sequence[str], first: int, last: int
) -> CTE:
    """The `id` and `place` of those jobs' results in those series, and maybe others with no place.
    They are found step by step from an index, where a planner left to itself reads every result
    of the baseline."""
    runs = (
        select(*_column["id", "job"])
        .where(_column.series.in_(series), _column.job.between(first, last))
        .cte()
        .prefix_with("MATERIALIZED")
    )
    # For an inner join, SQLite would go through all the runs once for each job.
    is_outer = connection.dialect.name == "sqlite"
    is_its_job = (earlier.c.job == runs.c.job) & earlier.c.job.between(first, last)
    placed = select(runs.c.id, earlier.c.place).join(earlier, is_its_job, isouter=is_outer)
    return placed.cte().prefix_with("MATERIALIZED")


def _newest_of_each_kind(connection: Connection, job: int, runs: CTE) -> Iterable[_Run]:
    """Each kind of run is counted apart, so that none pushes another out of sight: the untimed the
    timed, or a slow version the one before."""
    own = results.alias()
    versions = select(own.c.kernel_hash).where(own.c.job == job)
    is_own_version = case((_column.kernel_hash.in_(versions), 1), else_=0)
    kind = (_column.series, _column.driver, _column.cache, _column.verdict, is_own_version)
    order = (runs.c.place.desc(), _column.job.desc())
    age = func.dense_rank().over(partition_by=kind, order_by=order).label("age")
    ranked = (
        select(*_column[_Run._fields[:-1]], runs.c.place, age)
        .join(runs, runs.c.id == _column.id)
        .where(runs.c.place.is_not(None), _column.verdict != "lost")
        .subquery()
    )
    several = ranked.c.cache.is_not(None) | (ranked.c.verdict == "fail")
    query = (
        select(*ranked.c[_Run._fields])
        .where((ranked.c.age == 1) | (several & (ranked.c.age <= HISTORY)))
        .order_by(ranked.c.place.desc(), ranked.c.job.desc(), ranked.c.id)
    )
    return map(_Run._make, connection.execute(query).all())


def _drivers_that_count(runs: Sequence[_Run], own: set[str], bases: _Bases) -> tuple[set[str], int]:
    """With the place of the run that settles it, or 0. The gate takes the runs of one driver: the
    result's own, or else that of the newest run that it does not set aside. It never sets aside an
    accepted pass, nor a failure under the same time limit. With timings, it needs a timed pass."""
    drivers, is_timed = set(own), any(run.cache for run in runs)
    for run in runs:
        drivers.add(run.driver)
        _, base = bases[run.job]
        is_accepted = not base.same_revision and run.id not in base.unaccepted
        if run.verdict == "pass" and is_accepted and (run.cache or not is_timed):
            return drivers, run.place
        if run.verdict in FAILURES and base.same_time_limit and not is_timed:
            return drivers, run.place
    return drivers, 0


def _base_jobs(
    connection: Connection, job: Row[Any], place: int | None, places: Mapping[int, int]
) -> _Bases:
    limit = specs.time_limits(connection, [job.number, *places])
    decided = {} if place is None else decisions.load(connection, places.keys())
    found = {}
    for base in connection.execute(select(jobs).where(jobs.c.number.in_(places.keys()))):
        rulings = decided[base.number].rulings if base.number in decided else []
        have_commits = COMMIT_LABEL in job.labels and COMMIT_LABEL in base.labels
        found[base.number] = (
            base.id,
            BaseJob(
                same_time_limit=limit[base.number] == limit[job.number],
                same_revision=True
                if places[base.number] == place
                else False
                if have_commits
                else None,
                unaccepted=frozenset(
                    result_id
                    for ruling in rulings
                    if ruling.judgement.standing in RED | OPEN
                    for result_id in ruling.result_ids
                ),
            ),
        )
    return found

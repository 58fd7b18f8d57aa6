"""Finds what a job is to be held against. `opgauge.gate.compare` does the judging."""

from collections.abc import Mapping, Sequence
from typing import Any

from sqlalchemy import CTE, Connection, Row, Subquery, case, func, select

from opgauge.base import limits
from opgauge.gate import compare as gate
from opgauge.gate.history import BaseJob
from opgauge.gate.repeats import Runs, with_repeats
from opgauge.service.store import baselines, decisions, facets, results, specs
from opgauge.service.store.coverage import Coverage
from opgauge.service.store.database import Database
from opgauge.service.store.jobs import as_job, row_of
from opgauge.service.store.tables import jobs
from opgauge.service.store.tables import results as result_table
from opgauge.wire.comparison import COMMIT_LABEL, REPEAT_LABEL, Baseline, Comparison, Missing
from opgauge.wire.job import Job
from opgauge.wire.report import OPEN, RED
from opgauge.wire.result import Result

_column = result_table.c
_OF_A_RUN = ("id", "job", "series", "driver", "cache", "verdict")
_Run = Row[*tuple[Any, ...]]
"""Those columns, and the place of its job."""


def compare(
    db: Database, job_id: str, baseline: Baseline, threshold: float | None = None
) -> Comparison:
    """By labels, only jobs that came before this one count, so that the answer stays the same."""
    with db.read() as connection:
        job = row_of(connection, job_id)
        coverage, place, obstacle = Coverage(connection, job.number), None, None
        if isinstance(baseline, str):
            base = row_of(connection, baseline).number
            earlier, missing = baselines.only(base), coverage.against_job(base)
        else:
            earlier, place = _before(connection, job.number, baseline)
            missing = coverage.against_latest(earlier, joins=place is not None)
            if place is None and connection.scalar(select(earlier.c.job).limit(1)) is None:
                obstacle = _matches_no_job(connection, job.number, baseline)
        new = _runs(connection, job, light=True)
        rows = _history(connection, job.number, earlier)
        base_jobs = _base_jobs(connection, job, place, {row.job: row.place for row in rows})
        past = load(connection, _of_few_drivers(rows, new, base_jobs), light=True)
    by_id = dict(base_jobs.values())
    found = gate.compare(job_id, new, past, threshold, base_jobs=by_id, missing=missing)
    if isinstance(baseline, str) and not past:
        obstacle = f"job {baseline} has no run of this kernel on these cases and devices"
    return found.model_copy(update={"joins_baseline": place is not None, "obstacle": obstacle})


def missing(db: Database, job_id: str, base_id: str) -> list[Missing]:
    with db.read() as connection:
        job, base = (row_of(connection, each).number for each in (job_id, base_id))
        return Coverage(connection, job).against_job(base)


def runs_of(db: Database, job_id: str) -> list[Runs]:
    with db.read() as connection:
        return _runs(connection, row_of(connection, job_id), light=False)


def repeats_of(db: Database, job_id: str) -> list[Job]:
    with db.read() as connection:
        return [as_job(row) for row in _repeats(connection, row_of(connection, job_id))]


def load(connection: Connection, ids: Sequence[int], light: bool) -> list[Result]:
    starts = range(0, len(ids), limits.PAGE_ITEMS)
    pages = (ids[start : start + limits.PAGE_ITEMS] for start in starts)
    return [result for page in pages for result in results.load(connection, page, light)]


def _repeats(connection: Connection, job: Row[Any]) -> list[Row[Any]]:
    """Oldest first. Only those of the job's own submitter and time limit count."""
    query = select(jobs).where(*facets.labelled(jobs.c.number, {REPEAT_LABEL: job.id}))
    rows = connection.execute(query.filter_by(submitter=job.submitter).order_by("number")).all()
    limit = specs.time_limits(connection, [job.number, *(row.number for row in rows)])
    return [row for row in rows if limit[row.number] == limit[job.number]]


def _runs(connection: Connection, job: Row[Any], *, light: bool) -> list[Runs]:
    own = select(_column.id).where(_column.job == job.number).order_by(_column.slot)
    numbers = [row.number for row in _repeats(connection, job)]
    repeats = select(_column.id).where(_column.job.in_(numbers)).order_by(_column.id)
    return with_repeats(
        load(connection, connection.scalars(own).all(), light),
        load(connection, connection.scalars(repeats).all(), light),
    )


def _before(
    connection: Connection, job: int, labels: Mapping[str, str]
) -> tuple[Subquery, int | None]:
    """The baseline's jobs that come before this one, and its own place if it is one of them."""
    members = baselines.members(connection, labels)
    place = connection.scalar(select(members.c.place).where(members.c.job == job))
    earlier = select(members).where(members.c.job < job, members.c.place <= (place or job))
    return earlier.subquery(), place


def _matches_no_job(connection: Connection, job: int, labels: Mapping[str, str]) -> str:
    asked = " ".join(f"{name}={value}" for name, value in labels.items())
    by_whom = " of the tokens that it is reserved for" * bool(
        baselines.submitters(connection, labels)
    )
    in_use = ", ".join(baselines.labels_in_use(connection, labels, job))
    return f"the baseline {asked} matches no earlier job{by_whom}; " + (
        f"the labels that exist are {in_use}" if in_use else "no job of a branch has a label yet"
    )


def _history(connection: Connection, job: int, earlier: Subquery) -> Sequence[_Run]:
    """The newest runs of the job's series, newest first. Each kind of run is counted apart, so that
    none pushes another out of sight: the untimed the timed, or a slow version the one before."""
    own, runs = result_table.alias(), _runs_among(connection, job, earlier)
    versions = select(own.c.kernel_hash).where(own.c.job == job)
    is_own_version = case((_column.kernel_hash.in_(versions), 1), else_=0)
    kind = (_column.series, _column.driver, _column.cache, _column.verdict, is_own_version)
    order = (runs.c.place.desc(), _column.job.desc())
    age = func.dense_rank().over(partition_by=kind, order_by=order).label("age")
    ranked = (
        select(*_column[_OF_A_RUN], runs.c.place, age)
        .join(runs, runs.c.id == _column.id)
        .where(_column.verdict != "lost")
        .subquery()
    )
    several = ranked.c.cache.is_not(None) | (ranked.c.verdict == "fail")
    query = (
        select(*ranked.c[_OF_A_RUN], ranked.c.place)
        .where((ranked.c.age == 1) | (several & (ranked.c.age <= gate.HISTORY)))
        .order_by(ranked.c.place.desc(), ranked.c.job.desc(), ranked.c.id)
    )
    return connection.execute(query).all()


def _runs_among(connection: Connection, job: int, earlier: Subquery) -> CTE:
    """The `id` and `place` of those jobs' results in the series of this one. They are found step
    by step from an index, where a planner left to itself reads every result of the baseline."""
    first, last = connection.execute(select(func.min(earlier.c.job), func.max(earlier.c.job))).one()
    own = result_table.alias()
    runs = (
        select(*_column["id", "job"])
        .where(_column.series.in_(select(own.c.series).where(own.c.job == job)))
        .where(_column.job.between(first or 0, last or 0))
        .cte()
        .prefix_with("MATERIALIZED")
    )
    placed = select(runs.c.id, earlier.c.place).join(earlier, earlier.c.job == runs.c.job)
    return placed.cte().prefix_with("MATERIALIZED")


def _of_few_drivers(
    history: Sequence[_Run], new: Sequence[Runs], bases: Mapping[int, tuple[str, BaseJob]]
) -> list[int]:
    """The ids worth loading. The gate takes the runs of one driver: the result's own, or else that
    of the newest run that it does not set aside. It never sets aside an accepted pass."""
    drivers = {(runs.first.series, runs.first.device.driver) for runs in new}
    timed = {series for _, _, series, _, cache, *_ in history if cache}
    ids, settled = [], set[str]()
    for run, job, series, driver, cache, verdict, _ in history:
        if series not in settled:
            drivers.add((series, driver))
            _, base = bases[job]
            is_accepted = not base.same_revision and run not in base.unaccepted
            if verdict == "pass" and is_accepted and (cache or series not in timed):
                settled.add(series)
        if (series, driver) in drivers:
            ids.append(run)
    return ids


def _base_jobs(
    connection: Connection, job: Row[Any], place: int | None, places: Mapping[int, int]
) -> dict[int, tuple[str, BaseJob]]:
    """By number, each with its id."""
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

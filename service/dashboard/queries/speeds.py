"""Timings across jobs: the latest of each case on each model of device, and one case's history."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import accumulate
from typing import Any, NamedTuple

from sqlalchemy import (
    Column,
    ColumnElement,
    Connection,
    Row,
    bindparam,
    func,
    literal_column,
    select,
)

from opgauge.ops import AnyCase
from opgauge.service.dashboard.formats import short_label
from opgauge.service.store import branches, facets
from opgauge.service.store.id_lists import among
from opgauge.service.store.tables import (
    branch_jobs,
    jobs,
    outcomes,
    results,
    series_states,
    tallies,
)
from opgauge.service.store.tables import facets as facet_table
from opgauge.wire.comparison import REPEAT_LABEL
from opgauge.wire.device import Device
from opgauge.wire.series import series_key
from opgauge.wire.timing import CacheMode, Timing

_Tally = Row[*tuple[Any, ...]]

_FEWEST_JOBS, _MOST_JOBS = 12, 200
_TIMINGS_A_MODEL = 300
_RUNS_A_MODEL = 40
# Spelt out, as in the partial index, so that the planner can use that index.
_IS_TIMED = tallies.c.timed > literal_column("0")
_OF_ITS_JOB = branch_jobs.c.job == results.c.job


@dataclass(frozen=True)
class Scope:
    kernel: str | None
    """None for the built-ins."""
    cache: CacheMode
    labels: Mapping[str, str]

    def admits(self, job: Column[Any]) -> list[ColumnElement[bool]]:
        return [*_counting(job, self.labels), _may_run(job, self.kernel)]


def _may_run(job: Column[Any], kernel: str | None) -> ColumnElement[bool]:
    """Whether the job can have results of that kernel, or with None a built-in's."""
    if kernel is None:
        return ~facets.holds(job, ["kernel"])
    return facets.holds(job, ["kernel", "program"], kernel)


def _counting(job: Column[Any], labels: Mapping[str, str]) -> list[ColumnElement[bool]]:
    """The gate's repeats are further runs of a job, and no commits of their own."""
    # SQLite tries them in this order, and a label rules out the most.
    return [*facets.each_labelled(job, labels), facets.lacks(job, REPEAT_LABEL)]


class Speed(NamedTuple):
    id: int
    case_key: str
    model: str
    bytes: int
    median_us: float
    ceiling_fraction: float
    branch: str | None
    failure: int | None
    """The id of the result with which the case is now broken on that branch."""
    timing: Timing

    @property
    def gbps(self) -> float:
        return self.bytes / self.median_us / 1e3

    @property
    def copy_gbps(self) -> float:
        return self.gbps / self.ceiling_fraction


class Run(NamedTuple):
    result_id: int
    job: int
    commit: str
    """The job's id, if it has no such label."""
    branch: str
    model: str
    driver: str
    created_at: datetime
    timing: Timing


class Subject(NamedTuple):
    op: str
    kernel: str | None
    cache: CacheMode


def last_timed(
    connection: Connection, op: str | None, kernel: str | None, labels: Mapping[str, str]
) -> Subject | None:
    """What the newest job that has such timings has the most of. With no kernel named, a built-in
    goes before a user's kernel."""
    # Back from the newest job that has the op, with expressions that lead to no other index.
    job = tallies.c.job if op is None else facet_table.c.job
    query = select(*tallies.c["op", "job"]).where(tallies.c.timed + 0 > 0, *_counting(job, labels))
    if op is not None:
        query = query.where(facet_table.c.name == "op", facet_table.c.value == op)
        query = query.where(tallies.c.job == job + 0, tallies.c.op.concat("") == op)
    query = query.order_by(job.desc(), tallies.c.timed.desc()).limit(1)
    own = query.where(_may_run(job, kernel))
    row = connection.execute(own).first()
    if row is None and kernel is None:
        row = connection.execute(query).first()
    if row is None:
        return None
    timed = select(*results.c["kernel_name", "cache"]).where(
        results.c.job == row.job, results.c.op.concat("") == row.op, results.c.median_us > 0
    )
    first = connection.execute(timed.order_by(results.c.kernel_name.nulls_first()).limit(1)).first()
    return Subject(row.op, kernel or first.kernel_name, first.cache) if first else None


def near(
    connection: Connection, op: str, kernel: str | None, labels: Mapping[str, str]
) -> list[Subject]:
    """What was last timed of that kernel, and of that op, for a reader who found nothing."""
    found = (last_timed(connection, None, kernel, labels), last_timed(connection, op, None, labels))
    return list(dict.fromkeys(filter(None, found)))


def latest(connection: Connection, scope: Scope, op: str, models: Iterable[str]) -> list[Speed]:
    recent = _recent_jobs(connection, scope, op, models)
    newest = (
        select(func.max(results.c.id))
        .where(results.c.job.in_(recent), results.c.op.concat("") == op)
        .where(results.c.cache == scope.cache)
        .where(results.c.kernel_name.is_not_distinct_from(scope.kernel))
        .where(results.c.median_us > 0, results.c.ceiling_fraction > 0)
        .group_by(results.c.series.concat(""))
    )
    failure = select(series_states.c.failure).filter_by(
        branch=branch_jobs.c.branch, series=results.c.series
    )
    query = (
        select(outcomes.c.outcome, *results.c[Speed._fields[:-3]], branch_jobs.c.branch)
        .add_columns(failure.scalar_subquery())
        .select_from(results.join(outcomes).outerjoin(branch_jobs, _OF_ITS_JOB))
        .where(results.c.id.in_(newest))
        .order_by(results.c.id)
    )
    return [
        Speed._make([*columns, Timing(**outcome["timing"])])
        for outcome, *columns in connection.execute(query)
    ]


def _recent_jobs(connection: Connection, scope: Scope, op: str, models: Iterable[str]) -> set[int]:
    """For each model, the newest jobs that together hold enough of its timings."""
    timed = select(*tallies.c["job", "timed", "model"]).filter_by(op=op)
    timed = timed.where(_IS_TIMED, *scope.admits(tallies.c.job)).order_by(tallies.c.job.desc())
    of_one = timed.filter_by(model=bindparam("model")).limit(bindparam("most"))
    left, found, seen = list(models), set[int](), defaultdict[str, list[_Tally]](list)
    while left:
        rows = seen[model := left.pop()][:_MOST_JOBS]
        # The jobs of a rare label lie far apart. So few are asked for at first.
        while (held := sum(row.timed for row in rows)) < _TIMINGS_A_MODEL and len(
            rows
        ) < _MOST_JOBS:
            most = min(len(rows) * _TIMINGS_A_MODEL // (held or 1) + _FEWEST_JOBS, _MOST_JOBS)
            rows = list(connection.execute(of_one, {"model": model, "most": most}))
            if len(rows) < most:
                break
        if rows and left and not found:
            # The same span of jobs is usually enough for the other models.
            others = timed.where(tallies.c.model.in_(left), tallies.c.job >= rows[-1].job)
            for row in connection.execute(others.limit(_MOST_JOBS * len(left))):
                seen[row.model].append(row)
        before = accumulate((row.timed for row in rows), initial=0)
        found |= {row.job for row, n in zip(rows, before, strict=False) if n < _TIMINGS_A_MODEL}
    return found


def history(
    connection: Connection, scope: Scope, case: AnyCase, models: Iterable[Device]
) -> list[Run]:
    """Of the case's series on each of those models; oldest first."""
    timed = (
        select(results.c.id)
        .where(results.c.series == bindparam("series"), results.c.cache == scope.cache)
        .where(*_counting(results.c.job, scope.labels))
        .order_by(results.c.job.desc())
        .limit(_RUNS_A_MODEL)
    )
    series = [series_key(scope.kernel, case, device) for device in models]
    ids = [i for key in series for i in connection.scalars(timed, {"series": key})]
    query = select(*results.c["id", "job", "model", "driver", "created_at"], outcomes.c.outcome)
    query = query.join(outcomes).where(among(results.c.id, "ids")).order_by("job", "id")
    rows: Sequence[Any] = connection.execute(query, {"ids": ids}).all()
    of_jobs = select(*jobs.c["number", "id", "labels"]).where(among(jobs.c.number, "ids"))
    named = {
        job.number: (
            short_label("commit", job.labels.get("commit") or f"job {job.id[:8]}"),
            branches.name_of(job.labels),
        )
        for job in connection.execute(of_jobs, {"ids": {row.job for row in rows}})
    }
    return [
        Run(result_id, job, *named[job], model, driver, created_at, Timing(**outcome["timing"]))
        for result_id, job, model, driver, created_at, outcome in rows
    ]

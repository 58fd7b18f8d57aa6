"""Timings across jobs: the latest of each case on each model of device, and one case's history."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

from sqlalchemy import Column, ColumnElement, Connection, func, literal_column, select

from opgauge.ops import AnyCase
from opgauge.service.dashboard.formats import short_label
from opgauge.service.dashboard.queries import catalog
from opgauge.service.store import facets
from opgauge.service.store.tables import jobs, outcomes, results, tallies
from opgauge.wire.device import Device
from opgauge.wire.series import series_key
from opgauge.wire.timing import CacheMode, Timing

_JOBS_A_MODEL = 200
_TIMINGS_A_MODEL = 400
_RUNS_A_MODEL = 40
# Spelt out, as in the partial index, so that the planner can use that index.
_IS_TIMED = tallies.c.timed > literal_column("0")


@dataclass(frozen=True)
class Scope:
    kernel: str | None
    """None for the built-ins."""
    cache: CacheMode
    labels: Mapping[str, str]

    def admits(self, job: Column[Any]) -> list[ColumnElement[bool]]:
        value = catalog.unindexed(job)
        return [catalog.may_run_kernel(value, self.kernel), *facets.labelled(value, self.labels)]


class Speed(NamedTuple):
    id: int
    case_key: str
    model: str
    bytes: int
    median_us: float
    ceiling_fraction: float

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
    model: str
    driver: str
    created_at: datetime
    timing: Timing


def last_timed(connection: Connection, scope: Scope) -> tuple[str, str | None] | None:
    """The op with the most timings in the newest job that has any, and the kernel that ran it:
    the scope's, or else a case's own program where no built-in was timed."""
    query = select(*tallies.c["op", "job"]).where(
        catalog.unindexed(tallies.c.timed) > 0, *scope.admits(tallies.c.job)
    )
    query = query.order_by(tallies.c.job.desc(), tallies.c.timed.desc())
    if (row := connection.execute(query.limit(1)).first()) is None:
        return None
    name = results.c.kernel_name
    timed = select(name).where(
        results.c.job == row.job, results.c.op.concat("") == row.op, results.c.median_us > 0
    )
    return row.op, scope.kernel or connection.scalar(timed.order_by(name.nulls_first()).limit(1))


def latest(connection: Connection, scope: Scope, op: str, models: Iterable[str]) -> list[Speed]:
    recent = {job for model in models for job in _recent_jobs(connection, scope, op, model)}
    newest = (
        select(func.max(results.c.id))
        .where(results.c.job.in_(recent), results.c.op.concat("") == op)
        .where(results.c.cache == scope.cache)
        .where(results.c.kernel_name.is_not_distinct_from(scope.kernel))
        .where(results.c.median_us > 0, results.c.ceiling_fraction > 0)
        .group_by(results.c.series.concat(""))
    )
    query = select(*results.c[Speed._fields]).where(results.c.id.in_(newest))
    return [Speed(*row) for row in connection.execute(query)]


def _recent_jobs(connection: Connection, scope: Scope, op: str, model: str) -> list[int]:
    query = select(*tallies.c["job", "timed"]).where(
        tallies.c.op == op, tallies.c.model == model, _IS_TIMED, *scope.admits(tallies.c.job)
    )
    found, timings = [], 0
    for row in connection.execute(query.order_by(tallies.c.job.desc()).limit(_JOBS_A_MODEL)).all():
        if timings < _TIMINGS_A_MODEL:
            found.append(row.job)
            timings += row.timed
    return found


def history(
    connection: Connection, scope: Scope, case: AnyCase, models: Iterable[Device]
) -> list[Run]:
    """Of the case's series on each of those models; oldest first."""
    timed = (
        select(results.c.id)
        .where(results.c.cache == scope.cache)
        .where(*facets.labelled(catalog.unindexed(results.c.job), scope.labels))
        .order_by(results.c.job.desc())
        .limit(_RUNS_A_MODEL)
    )
    series = [series_key(scope.kernel, case, device) for device in models]
    ids = [i for key in series for i in connection.scalars(timed.where(results.c.series == key))]
    query = (
        select(
            *results.c["id", "job", "model", "driver", "created_at"],
            jobs.c.id.label("job_id"),
            jobs.c.labels,
            outcomes.c.outcome,
        )
        .select_from(results.join(outcomes).join(jobs))
        .where(results.c.id.in_(ids))
        .order_by(results.c.job, results.c.id)
    )
    return [
        Run(
            row.id,
            row.job,
            short_label("commit", row.labels.get("commit") or f"job {row.job_id[:8]}"),
            row.model,
            row.driver,
            row.created_at,
            Timing(**row.outcome["timing"]),
        )
        for row in connection.execute(query)
    ]

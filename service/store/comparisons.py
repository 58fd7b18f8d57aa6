"""Finds what a job is to be held against. `opgauge.gate.compare` does the judging."""

from collections.abc import Mapping, Sequence
from typing import Any

from sqlalchemy import Connection, Row, Subquery, select

from opgauge.gate import compare as gate
from opgauge.gate.repeats import Runs, with_repeats
from opgauge.service.store import baselines, facets, past_runs, results, run_facts, specs
from opgauge.service.store.coverage import Coverage
from opgauge.service.store.database import Database
from opgauge.service.store.jobs import as_job, row_of
from opgauge.service.store.tables import jobs
from opgauge.service.store.tables import results as result_table
from opgauge.wire.comparison import REPEAT_LABEL, Baseline, Comparison, Missing
from opgauge.wire.job import Job
from opgauge.wire.result import Result

_column = result_table.c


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
        firsts = (runs.first for runs in new)
        ids, base_jobs = past_runs.find(connection, job, place, earlier, firsts)
        past = run_facts.load(connection, ids)
    found = gate.compare(job_id, new, past, threshold, base_jobs=base_jobs, missing=missing)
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
    """`light` leaves out the report of a tuning too."""
    return results.load(connection, ids, light, with_tuning=not light)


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

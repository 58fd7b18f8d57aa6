"""Finds what a job is to be held against. `opgauge.gate.compare` does the judging."""

from collections.abc import Sequence

from sqlalchemy import ColumnElement, Connection, func, select

from opgauge.base import limits
from opgauge.gate import compare as gate
from opgauge.gate.repeats import Runs, with_repeats
from opgauge.service.store import facets, results
from opgauge.service.store.database import Database
from opgauge.service.store.jobs import row_of
from opgauge.service.store.tables import results as result_table
from opgauge.wire.comparison import PULL_REQUEST_LABEL, REPEAT_LABEL, Baseline, Comparison
from opgauge.wire.result import Result

_column = result_table.c


def compare(
    db: Database, job_id: str, baseline: Baseline, threshold: float | None = None
) -> Comparison:
    """By labels, only jobs that came before this one count, so that the answer stays the same."""
    with db.read() as connection:
        number = row_of(connection, job_id).number
        if isinstance(baseline, str):
            in_baseline = [_column.job == row_of(connection, baseline).number]
        else:
            in_baseline = [_column.job < number, *facets.labelled(_column.job, baseline)]
            if PULL_REQUEST_LABEL not in baseline:
                in_baseline.append(facets.lacks(_column.job, PULL_REQUEST_LABEL))
        new = _runs(connection, job_id, light=True)
        past = _history(connection, number, in_baseline)
    return gate.compare(job_id, new, past, threshold)


def runs_of(db: Database, job_id: str) -> list[Runs]:
    with db.read() as connection:
        return _runs(connection, job_id, light=False)


def _runs(connection: Connection, job_id: str, *, light: bool) -> list[Runs]:
    own = select(_column.id).where(_column.job == row_of(connection, job_id).number)
    repeats = select(_column.id).where(*facets.labelled(_column.job, {REPEAT_LABEL: job_id}))
    return with_repeats(
        load(connection, connection.scalars(own.order_by(_column.slot)).all(), light),
        load(connection, connection.scalars(repeats.order_by(_column.id)).all(), light),
    )


def _history(
    connection: Connection, job: int, in_baseline: Sequence[ColumnElement[bool]]
) -> list[Result]:
    """The newest runs of the job's cases on its models of device, for each driver."""
    own = result_table.alias()
    subjects = select(own.c.case_key, own.c.model).where(own.c.job == job).distinct().subquery()
    # A job that only checks must not push the timed ones out of sight.
    series = (_column.case_key, _column.model, _column.driver, _column.cache)
    age = func.row_number().over(partition_by=series, order_by=_column.job.desc()).label("age")
    same = (_column.case_key == subjects.c.case_key) & (_column.model == subjects.c.model)
    ranked = (
        select(_column.id, _column.job, _column.cache, age)
        .join(subjects, same)
        .where(_column.verdict != "lost", *in_baseline)
        .subquery()
    )
    recent = (ranked.c.age == 1) | (ranked.c.cache.is_not(None) & (ranked.c.age <= gate.HISTORY))
    query = select(ranked.c.id).where(recent).order_by(ranked.c.job.desc(), ranked.c.id)
    return load(connection, connection.scalars(query).all(), light=True)


def load(connection: Connection, ids: Sequence[int], light: bool) -> list[Result]:
    starts = range(0, len(ids), limits.PAGE_ITEMS)
    pages = (ids[start : start + limits.PAGE_ITEMS] for start in starts)
    return [result for page in pages for result in results.load(connection, page, light)]

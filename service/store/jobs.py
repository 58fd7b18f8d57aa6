"""Reading jobs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any

from sqlalchemy import Connection, Row, select

from opgauge.service.errors import NotFound
from opgauge.service.store import facets, waiting
from opgauge.service.store.columns import now
from opgauge.service.store.database import Database
from opgauge.service.store.devices import ModelFilter
from opgauge.service.store.paging import Window
from opgauge.service.store.tables import jobs
from opgauge.wire.job import Job, JobStatus, Page
from opgauge.wire.verdict import HARMLESS, Verdict

# Each replica looks for overdue jobs once a second.
_TIME_TO_EXPIRE = timedelta(seconds=5)


@dataclass(frozen=True, kw_only=True)
class JobFilter(ModelFilter):
    labels: Mapping[str, str] = field(default_factory=dict)
    status: JobStatus | None = None
    op: str | None = None
    device_id: str | None = None
    verdicts: Sequence[Verdict] = ()
    """Jobs with a result of any of these."""


def get(db: Database, job_id: str) -> Job:
    with db.read() as connection:
        return _with_causes(db, connection, [row_of(connection, job_id)])[0]


def submitter(db: Database, job_id: str) -> str:
    with db.read() as connection:
        return str(row_of(connection, job_id).submitter)


def find(db: Database, wanted: JobFilter, window: Window) -> Page[Job]:
    """Newest first."""
    query = select(jobs).where(*facets.labelled(jobs.c.number, wanted.labels))
    if wanted.status is not None:
        query = query.where(jobs.c.status == wanted.status)
    with db.read() as connection:
        asked = {
            "op": [wanted.op] if wanted.op else None,
            "device": [wanted.device_id] if wanted.device_id else None,
            "verdict": wanted.verdicts or None,
            "model": wanted.models(connection),
        }
        for name, values in asked.items():
            if values is not None:
                query = query.where(facets.has(jobs.c.number, name, values))
        rows, cursor = window.fetch(connection, query, jobs.c.number)
        return Page[Job](items=_with_causes(db, connection, rows), next=cursor)


def row_of(connection: Connection, job_id: str) -> Row[Any]:
    row = connection.execute(select(jobs).where(jobs.c.id == job_id)).first()
    if row is None:
        raise NotFound("job", job_id)
    return row


def as_job(row: Row[Any]) -> Job:
    passed = row.status == "done" and "pass" in row.counts and row.counts.keys() <= HARMLESS
    return Job(**row._mapping, passed=passed and not row.unsanitized)


def _with_causes(db: Database, connection: Connection, rows: Sequence[Row[Any]]) -> list[Job]:
    causes = waiting.causes(connection, rows)
    found = []
    for row in rows:
        stall = _stall(db, row)
        sentences = [stall] if stall else causes.get(row.number, [])
        found.append(as_job(row).model_copy(update={"waiting": sentences, "stalled": bool(stall)}))
    return found


def _stall(db: Database, row: Row[Any]) -> str | None:
    if row.finished_at is not None:
        return None
    if failure := waiting.store_failure(db):
        return failure
    if now() > row.deadline + _TIME_TO_EXPIRE:
        return "its deadline has passed, and the service has not been able to end it"
    return None

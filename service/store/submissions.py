"""Storing a planned job, whole or not at all."""

import logging
import secrets
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from sqlalchemy import Connection, func, insert, select

from opgauge.base import limits
from opgauge.base.models import fingerprint
from opgauge.service import metrics
from opgauge.service.dispatch.planning import JobPlan
from opgauge.service.errors import Conflict, TooManyJobs
from opgauge.service.store import baselines, blobs, branches, cases, devices, facets, pools, specs
from opgauge.service.store.columns import now
from opgauge.service.store.database import Database, upsert
from opgauge.service.store.exploring import Exploration
from opgauge.service.store.jobs import as_job, row_of
from opgauge.service.store.results import Slot
from opgauge.service.store.states import declining, keeping
from opgauge.service.store.tables import jobs, tasks
from opgauge.wire.job import Job, JobSpec

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Origin:
    submitter: str
    """A token's id, or a name for those who need none."""
    idempotency_key: str | None = None
    process: str | None = None
    """The one-shot process that will run the job itself."""
    rerun_of: str | None = None
    """The id of the job that this one runs anew."""


def repeated(db: Database, spec: JobSpec, origin: Origin) -> Job | None:
    """The job that this idempotency key already made."""
    if origin.idempotency_key is None:
        return None
    with db.read() as connection:
        return _repeated(connection, spec, origin)


def create(db: Database, plan: JobPlan, origin: Origin) -> Job:
    spec, keys = plan.spec, [case.key() for case in plan.cases]
    blob_ids = sorted({blob_id for case in spec.cases for blob_id in case.blobs()})
    with db.read() as connection:
        declined = declining.newly_declined(connection, plan)
    with db.write() as connection:
        _refuse_flood(connection, origin.submitter)
        adding = upsert(connection.dialect.name, jobs).on_conflict_do_nothing().returning(jobs)
        row = connection.execute(adding, _job_row(plan, origin)).first()
        if row is None:
            # The same key arrived twice at once, and the other request won.
            twin = _repeated(connection, spec, origin)
            assert twin is not None
            return twin
        for blob_id in blob_ids:
            blobs.touch(connection, blob_id)
        cases.save(connection, dict(zip(keys, plan.cases, strict=True)))
        specs.save(connection, row.number, spec, keys[: len(spec.cases)])
        _add_tasks(connection, row.number, plan, keys)
        found_by = [
            *facets.of_labels(spec.labels),
            *(("op", case.op) for case in plan.cases),
            *(("model", devices.model_of(share.device)) for share in plan.shares),
            *([("kernel", spec.kernel.name)] if spec.kernel else []),
            *(("blob", blob_id) for blob_id in blob_ids),
        ]
        facets.add(connection, row.number, found_by)
        if origin.rerun_of is not None:
            baselines.mark_rerun(connection, row.number, row_of(connection, origin.rerun_of))
        branches.enter(connection, row, is_rerun=origin.rerun_of is not None)
        keeping.note_declined(connection, row.number, declined)
    metrics.JOBS.inc()
    facts = {"job": row.id, "results": row.total, "caller": origin.submitter}
    log.info("job accepted", extra=facts | {"labels": spec.labels})
    return as_job(row)


def _job_row(plan: JobPlan, origin: Origin) -> dict[str, Any]:
    moment = now()
    return {
        "id": secrets.token_hex(8),
        "status": "queued",
        "total": sum(len(indexes) for share in plan.shares for indexes in share.slices),
        "counts": {},
        "declined": [each.model_dump() for each in plan.declined],
        "exploration": _exploration(plan),
        "labels": plan.spec.labels,
        "submitter": origin.submitter,
        "process": origin.process,
        "idempotency_key": origin.idempotency_key,
        "spec_digest": origin.idempotency_key and _digest(plan.spec),
        "created_at": moment,
        "deadline": moment + timedelta(seconds=plan.spec.deadline_s),
    }


def _exploration(plan: JobPlan) -> dict[str, Any] | None:
    if plan.spec.explore_s is None:
        return None
    return Exploration(
        seconds=plan.spec.explore_s,
        first_index=plan.first_drawn,
        next_index=len(plan.cases),
        pool_count=len(plan.shares),
    ).model_dump()


def _add_tasks(connection: Connection, job: int, plan: JobPlan, keys: list[str]) -> None:
    spec, standing_in = plan.spec, [share.device for share in plan.shares]
    custom_code = spec.has_custom_code
    descriptions = devices.describe(connection, standing_in)
    job_pools = [pools.Pool.around(device, spec.devices, custom_code) for device in standing_in]
    pools.save(connection, job_pools)
    rows: list[dict[str, Any]] = []
    for place, share in enumerate(plan.shares):
        shared = {
            "job": job,
            "priority": spec.priority,
            "pool": job_pools[place].key,
            "description": descriptions[place],
            "attempt": 0,
            "lost_attempts": 0,
        }
        for indexes in share.slices:
            slots = [
                Slot(index * len(plan.shares) + place, index, keys[index], plan.cases[index].op)
                for index in indexes
            ]
            own = {"id": secrets.token_hex(12), "position": slots[0].number, "open_cases": slots}
            rows.append(shared | own)
    connection.execute(insert(tasks), rows)


def _repeated(connection: Connection, spec: JobSpec, origin: Origin) -> Job | None:
    query = select(jobs).filter_by(
        submitter=origin.submitter, idempotency_key=origin.idempotency_key
    )
    row = connection.execute(query).first()
    if row is None:
        return None
    if row.spec_digest != _digest(spec):
        raise Conflict(f"Idempotency-Key: it already made job {row.id}, from a different body")
    return as_job(row)


def _digest(spec: JobSpec) -> str:
    return fingerprint(spec.model_dump(mode="json", exclude_defaults=True))


def _refuse_flood(connection: Connection, submitter: str) -> None:
    its_open = (jobs.c.submitter == submitter, jobs.c.finished_at.is_(None))
    count = connection.execute(select(func.count()).where(*its_open)).scalar_one()
    if count >= limits.QUEUED_JOBS_PER_TOKEN:
        raise TooManyJobs(
            f"{count} of your jobs are unfinished, which is the limit; wait, or cancel some"
        )

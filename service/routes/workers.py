"""What a lab's workers call. Every request here is safe to repeat."""

from typing import Annotated

from fastapi import APIRouter, Depends, Response

from opgauge.service.access import Caller
from opgauge.service.errors import Conflict
from opgauge.service.routes.blobs import BINARY, stream_blob
from opgauge.service.routes.common import Running, Store, needs
from opgauge.service.store import devices, pools, tasks
from opgauge.wire.task import Task
from opgauge.wire.worker import (
    PROTOCOL,
    Orders,
    Presence,
    Receipt,
    Release,
    ResultBatch,
    TaskStart,
    Versioned,
    mismatch,
)

router = APIRouter(prefix="/worker", tags=["worker"])

Worker = Annotated[Caller, Depends(needs("worker"))]


def _require_our_protocol(request: Versioned) -> None:
    """Not for results, so that a task which began before an upgrade still hands in its own."""
    if refusal := mismatch(worker=request.protocol, service=PROTOCOL):
        raise Conflict(refusal)


@router.post("/presence")
def announce_devices(presence: Presence, service: Running, worker: Worker) -> Orders:
    """Register devices, or say that they are still there, and learn where their tasks wait."""
    _require_our_protocol(presence)
    settings, db = service.settings, service.db
    if settings.broker is None:
        raise Conflict(
            "this service takes no remote workers; start it with OPGAUGE_BROKER or --broker"
        )
    devices.announce(db, presence, worker.token_id)
    return Orders(
        protocol=PROTOCOL,
        broker_url=settings.worker_broker or settings.broker,
        queues=pools.queues_for(db, presence),
        repeat_s=devices.ANNOUNCE_SECONDS,
    )


@router.post("/tasks/{task_id}/start")
def start_task(task_id: str, start: TaskStart, db: Store, worker: Worker) -> Task | None:
    """Begin an attempt, which makes any earlier one stale. Null when nothing is left to do."""
    _require_our_protocol(start)
    device = devices.announced_by(db, start.device_id, worker.token_id)
    return tasks.start(db, task_id, device, worker.name, message=start.message, nonce=start.nonce)


@router.post("/tasks/{task_id}/results")
def report_results(task_id: str, report: ResultBatch, db: Store, worker: Worker) -> Receipt:
    """A case that has its result keeps it. The task ends with its last result."""
    found = {result.index: result.outcome for result in reversed(report.results)}
    proceed = tasks.report(db, task_id, report.attempt, worker.name, found, report.blocked_by)
    return Receipt(proceed=proceed)


@router.post("/tasks/{task_id}/release", status_code=204)
def release_task(task_id: str, release: Release, service: Running, worker: Worker) -> None:
    """The service publishes the task again, so acknowledge its message afterwards."""
    tasks.release(
        service.db,
        task_id,
        release.attempt,
        worker.name,
        lost=release.cause == "failed",
        host_fault=release.host_fault,
    )
    service.dispatcher.wake()


@router.get("/tasks/{task_id}/blobs/{blob_id}", response_class=Response, responses={200: BINARY})
def download_task_blob(task_id: str, blob_id: str, db: Store, worker: Worker) -> Response:
    tasks.require_blob(db, task_id, worker.name, blob_id)
    return stream_blob(db, blob_id)

"""The life of a task: started, reported on, and given back if its worker could not finish."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from sqlalchemy import Row, bindparam, select

from opgauge.service import metrics
from opgauge.service.errors import Conflict, Forbidden, NotFound
from opgauge.service.store import (
    cases,
    devices,
    facets,
    host_faults,
    pools,
    results,
    specs,
    winners,
)
from opgauge.service.store.database import Database
from opgauge.service.store.progress import Progress, hold, locking, open_slots
from opgauge.service.store.tables import jobs, tasks
from opgauge.wire.api import DeviceStatus
from opgauge.wire.device import Device
from opgauge.wire.result import Outcome
from opgauge.wire.task import Task, TaskCase

log = logging.getLogger(__name__)

LOST_ATTEMPTS = 3
ATTEMPTS_PER_HOST = 3
_CAUSE_CHARS = 1_000

_TASK = select(tasks).where(tasks.c.id == bindparam("id"))
_ITS_JOB = locking(jobs.c.number == _TASK.with_only_columns(tasks.c.job).scalar_subquery())


def start(
    db: Database,
    task_id: str,
    device: DeviceStatus,
    holder: str,
    *,
    message: str | None = None,
    nonce: str | None = None,
    redelivered: bool = True,
    peers: host_faults.Peers = devices.statuses,
) -> Task | None:
    """Begin a new attempt. None if nothing is left to do.

    A broker delivers a message again only when its worker is gone, so that attempt is lost. Any
    other message for a running task is a duplicate, and leaves the task to its holder, as does a
    start without `redelivered`. A repeated `nonce` gets the attempt that it began.
    """
    with _hold(db, task_id) as held:
        if held is None:
            return None
        progress, task = held
        connection = progress.connection
        if nonce is not None and (task.holder, task.nonce) == (holder, nonce):
            return _as_task(progress, task, task.attempt, device)
        if not pools.admits(connection, task.pool, device):
            raise Conflict(f"device {device.id!r} is not in this task's pool")
        if task.holder is None and host_faults.is_for_another(connection, task, device, peers):
            raise Conflict(f"host {device.host} has failed this task, so a like device is to try")
        takes_over = redelivered and (message is None or task.message in (None, message))
        if task.holder is not None and not (takes_over and _survives_loss(progress, task)):
            return None
        (description,) = devices.describe(connection, [device])
        attempt = task.attempt + 1
        delivery = {"holder": holder, "message": message, "nonce": nonce, "blocked_by": None}
        progress.change_task(task, attempt=attempt, description=description, **delivery)
        if progress.job.status == "queued":
            progress.change_job(status="running")
        facets.add(connection, task.job, [("device", device.id)])
        return _as_task(progress, task, attempt, device)


def report(
    db: Database,
    task_id: str,
    attempt: int,
    holder: str,
    found: Mapping[int, Outcome],
    blocked_by: str | None = None,
) -> bool:
    """Store outcomes by case index, and what the attempt now waits for, if anything.

    False if the attempt is stale or its task is over.
    """
    with _hold(db, task_id) as held:
        if held is None or not _is_current(held[1], attempt, holder):
            return False
        progress, task = held
        if blocked_by != task.blocked_by:
            progress.change_task(task, blocked_by=blocked_by and blocked_by[:_CAUSE_CHARS])
        progress.record(task, found)
        return True


def release(
    db: Database,
    task_id: str,
    attempt: int,
    holder: str,
    *,
    lost: bool,
    host_fault: str | None = None,
) -> None:
    """Put the task's open cases back in the queue, and in the outbox."""
    with _hold(db, task_id) as held:
        if held is None or not _is_current(held[1], attempt, holder):
            return
        progress, task = held
        if host_fault is not None:
            survives = _survives_host_fault(progress, task, host_fault[:_CAUSE_CHARS])
        else:
            survives = not lost or _survives_loss(progress, task)
        if survives:
            progress.change_task(task, holder=None, published_at=None, blocked_by=None)


def give_up(db: Database, task_id: str, reason: str) -> None:
    with _hold(db, task_id) as held:
        if held is not None:
            progress, task = held
            progress.lose(task, reason)


def require_blob(db: Database, task_id: str, holder: str, blob_id: str) -> None:
    """A worker reads only the blobs of a job that it is running."""
    query = select(tasks.c.id).filter_by(id=task_id, holder=holder)
    with db.read() as connection:
        if connection.scalar(query.where(facets.has(tasks.c.job, "blob", [blob_id]))) is None:
            raise NotFound("running task of yours with the blob", blob_id)


@contextmanager
def _hold(db: Database, task_id: str) -> Iterator[tuple[Progress, Row[Any]] | None]:
    with hold(db, _ITS_JOB, id=task_id) as progress:
        # Read after the lock is won, to see what its last holder did.
        task = progress and progress.connection.execute(_TASK, {"id": task_id}).first()
        yield (progress, task) if progress and task else None


def _is_current(task: Row[Any], attempt: int, holder: str) -> bool:
    if task.holder is None or task.attempt != attempt:
        return False
    if task.holder != holder:
        raise Forbidden("another worker started this task")
    return True


def _survives_loss(progress: Progress, task: Row[Any]) -> bool:
    metrics.LOST_ATTEMPTS.inc()
    log.warning("attempt lost", extra={"job": progress.job.id, "holder": task.holder})
    if task.lost_attempts + 1 >= LOST_ATTEMPTS:
        host = _last_device(progress, task).host
        progress.lose(task, f"its worker was lost {LOST_ATTEMPTS} times, last on the host {host}")
        return False
    progress.change_task(task, lost_attempts=task.lost_attempts + 1)
    return True


def _survives_host_fault(progress: Progress, task: Row[Any], cause: str) -> bool:
    """Hosts take turns, so a task is lost only when none that is ready has done better."""
    device = _last_device(progress, task)
    metrics.LOST_ATTEMPTS.inc()
    log.warning("host %s failed a task: %s", device.host, cause, extra={"job": progress.job.id})
    faults = [*host_faults.of(task), host_faults.FailedAttempt(device.host, device.id, cause)]
    on_host, _ = host_faults.times_failed(faults, device)
    if on_host >= ATTEMPTS_PER_HOST:
        progress.lose(task, f"a fault of the host {device.host}, in {on_host} attempts: {cause}")
        return False
    progress.change_task(task, host_faults=faults)
    return True


def _last_device(progress: Progress, task: Row[Any]) -> Device:
    return devices.load(progress.connection, [task.description])[task.description]


def _as_task(progress: Progress, task: Row[Any], attempt: int, device: DeviceStatus) -> Task:
    connection, slots = progress.connection, open_slots(task)
    options = specs.options(connection, task.job)
    by_key = cases.load(connection, (slot.case_key for slot in slots))
    stored = winners.for_cases(connection, device, progress.job.labels, options, by_key)
    model, own = devices.model_of(device), specs.own_case_keys(connection, task.job)
    others = select(tasks.c.id).where(tasks.c.job == task.job, tasks.c.pool != task.pool)
    return Task(
        id=task.id,
        job_id=progress.job.id,
        attempt=attempt,
        device_id=device.id,
        options=options,
        cases=[
            TaskCase(
                index=slot.case_index,
                case=by_key[slot.case_key],
                is_own=slot.case_key in own,
                winners=stored[slot.case_key],
            )
            for slot in slots
        ],
        shrunk_faults=results.shrunk_faults(connection, task.job, model, device.driver),
        has_other_devices=connection.scalar(others.limit(1)) is not None,
    )

"""The tasks that wait or run, as dispatchers see them."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from sqlalchemy import func, select, update

from opgauge.service.store import host_faults, pools
from opgauge.service.store.columns import now
from opgauge.service.store.database import Database
from opgauge.service.store.tables import jobs, tasks
from opgauge.wire.api import DeviceStatus

_OUTBOX_BATCH = 100
_IN_TURN = (tasks.c.priority.desc(), tasks.c.job, tasks.c.position)


class Message(NamedTuple):
    """A task in the outbox."""

    task_id: str
    queue: str
    priority: int


class Running(NamedTuple):
    task_id: str
    attempt: int
    holder: str


class Backlog(NamedTuple):
    jobs: dict[str, int]
    tasks: dict[str, int]
    unpublished: int
    oldest_job_s: float


def backlog(db: Database) -> Backlog:
    open_jobs = select(
        func.count(), func.count().filter(jobs.c.status == "running"), func.min(jobs.c.created_at)
    ).where(jobs.c.finished_at.is_(None))
    open_tasks = select(func.count(), func.count(tasks.c.holder), func.count(tasks.c.published_at))
    with db.read() as connection:
        job_count, begun, oldest = connection.execute(open_jobs).one()
        task_count, held, published = connection.execute(open_tasks).one()
    return Backlog(
        jobs={"queued": job_count - begun, "running": begun},
        tasks={"waiting": task_count - held, "running": held},
        unpublished=task_count - published,
        oldest_job_s=(now() - oldest).total_seconds() if oldest else 0.0,
    )


def publish(db: Database, send: Callable[[Sequence[Message]], None]) -> int:
    """Hand a batch of new and released tasks to `send`, and return how many there were.

    They stay in the outbox if `send` raises. Their rows are locked meanwhile, so no two replicas
    send the same task, and no worker starts one before it is marked.
    """
    batch = (
        select(*tasks.c["id", "pool", "priority"])
        .where(tasks.c.published_at.is_(None))
        .order_by(*_IN_TURN)
        .limit(_OUTBOX_BATCH)
        .with_for_update(skip_locked=True)
    )
    with db.write() as connection:
        rows = connection.execute(batch).all()
        if rows:
            send([Message(row.id, pools.queue_name(row.pool), row.priority) for row in rows])
            sent = tasks.c.id.in_([row.id for row in rows])
            connection.execute(
                update(tasks).where(sent).values(published_at=now(), blocked_by=None)
            )
    return len(rows)


def block(db: Database, cause: str | None) -> None:
    """Say what keeps every task that has no worker from getting one, or that nothing does."""
    changing = (
        select(tasks.c.id)
        .where(tasks.c.holder.is_(None), tasks.c.blocked_by.is_distinct_from(cause))
        .with_for_update(skip_locked=True)
    )
    with db.write() as connection:
        connection.execute(update(tasks).where(tasks.c.id.in_(changing)).values(blocked_by=cause))


def unpublish(db: Database) -> int:
    """Put every task back in the outbox. Its next message may take it over from its holder."""
    sent = update(tasks).where(tasks.c.published_at.is_not(None))
    with db.write() as connection:
        return connection.execute(sent.values(published_at=None, message=None)).rowcount


def next_task(
    db: Database,
    devices: Sequence[DeviceStatus],
    process: str | None,
    peers: host_faults.Peers,
) -> tuple[str, DeviceStatus] | None:
    """The first in turn that one of the devices may take, among the jobs of that process.

    A task that one of them has failed is left to the `peers` that have not.
    """
    waiting = (
        select(*tasks.c["id", "pool", "host_faults"])
        .join(jobs)
        .where(tasks.c.holder.is_(None), jobs.c.process == process)
    )
    with db.read() as connection:
        if connection.execute(waiting.limit(1)).first() is None:
            return None
        takers = {
            key: device
            for device in devices
            for key in pools.served_by(connection, [device], device.custom_code)[device.id]
        }
        query = waiting.where(tasks.c.pool.in_(takers)).order_by(*_IN_TURN).limit(1)
        passed_over = 0
        while task := connection.execute(query.offset(passed_over)).first():
            if not host_faults.is_for_another(connection, task, takers[task.pool], peers):
                return task.id, takers[task.pool]
            passed_over += 1
    return None


def running(db: Database) -> list[Running]:
    query = select(*tasks.c["id", "attempt", "holder"]).where(tasks.c.holder.is_not(None))
    with db.read() as connection:
        return [Running(*row) for row in connection.execute(query)]


def processes(db: Database) -> list[str]:
    """The one-shot processes that have open jobs."""
    query = select(jobs.c.process).where(jobs.c.finished_at.is_(None), jobs.c.process.is_not(None))
    with db.read() as connection:
        return list(connection.scalars(query.distinct()))


def disown(db: Database, process: str) -> None:
    """Leave a dead process's jobs to whichever service runs."""
    its_own = update(jobs).where(jobs.c.finished_at.is_(None), jobs.c.process == process)
    with db.write() as connection:
        connection.execute(its_own.values(process=None))

"""A job in progress. Its tasks, results and counts change only under the lock on its row."""

import logging
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from sqlalchemy import ColumnElement, Connection, Executable, Row, bindparam, delete, select, update

from opgauge.service import metrics
from opgauge.service.store import facets, results, waiting
from opgauge.service.store.columns import now
from opgauge.service.store.database import Database
from opgauge.service.store.exploring import Exploration
from opgauge.service.store.jobs import get
from opgauge.service.store.results import Slot
from opgauge.service.store.states import keeping
from opgauge.service.store.tables import jobs, tasks
from opgauge.wire.job import Job
from opgauge.wire.result import Outcome

log = logging.getLogger(__name__)

_CHANGE_JOB = update(jobs).where(jobs.c.number == bindparam("which"))
_CHANGE_TASK = update(tasks).where(tasks.c.id == bindparam("which"))
_DROP_TASK = delete(tasks).where(tasks.c.id == bindparam("which"))


class Progress:
    def __init__(self, connection: Connection, job: Row[Any]) -> None:
        self.connection = connection
        self.job = job
        self.counts: Counter[str] = Counter(job.counts)
        self.total: int = job.total
        self.exploration = Exploration(**job.exploration) if job.exploration else None
        self.ended_as: str | None = None

    def record(self, task: Row[Any], found: Mapping[int, Outcome]) -> None:
        """Store the outcomes, by case index, that the task still lacks."""
        slots = open_slots(task)
        new = {slot: found[slot.case_index] for slot in slots if slot.case_index in found}
        if not new:
            return
        stored = results.add(self.connection, self.job.number, task.description, new)
        if remaining := [slot for slot in slots if slot not in new]:
            self.change_task(task, open_cases=remaining)
        else:
            self.connection.execute(_DROP_TASK, {"which": task.id})
        verdicts = Counter(outcome.verdict for outcome in new.values())
        unseen = verdicts.keys() - self.counts.keys()
        facets.add(self.connection, self.job.number, (("verdict", name) for name in unseen))
        self.counts.update(verdicts)
        skipped = filter(None, (outcome.not_sanitized for outcome in new.values()))
        if unsanitized := sum(why.is_an_obstacle for why in skipped):
            self.change_job(unsanitized=self.job.unsanitized + unsanitized)
        if exploration := self.exploration:
            exploration.note(task.pool, new)
            self.total += 0 if remaining else exploration.go_on(self.connection, task)
            explored = sum(effort.results for effort in exploration.efforts.values())
            self.change_job(
                total=self.total, explored=explored, exploration=exploration.model_dump()
            )
        if self.counts.total() == self.total:
            self.end("done")
        else:
            self.change_job(counts=self.counts)
        # Last, since other jobs of the branch wait from here on.
        keeping.note_results(self.connection, self.job.number, stored)

    def lose(self, task: Row[Any], reason: str) -> None:
        lost = Outcome(verdict="lost", reason=reason)
        self.record(task, {slot.case_index: lost for slot in open_slots(task)})

    def end(self, status: str) -> None:
        self.change_job(status=status, counts=self.counts, finished_at=now())
        self.ended_as = status

    def change_job(self, **values: object) -> None:
        self.connection.execute(_CHANGE_JOB, values | {"which": self.job.number})

    def change_task(self, task: Row[Any], **values: object) -> None:
        self.connection.execute(_CHANGE_TASK, values | {"which": task.id})


def open_slots(task: Row[Any]) -> list[Slot]:
    return [Slot(*fields) for fields in task.open_cases]


def locking(which: ColumnElement[bool]) -> Executable:
    return select(jobs).where(which, jobs.c.finished_at.is_(None)).with_for_update(key_share=True)


@contextmanager
def hold(db: Database, lock: Executable, **values: object) -> Iterator[Progress | None]:
    """Lock one job for a transaction. None if there is no such job, or it is over."""
    with db.write() as connection:
        job = connection.execute(lock, values).first()
        progress = None if job is None else Progress(connection, job)
        yield progress
    if progress is None:
        return
    for verdict, count in (progress.counts - Counter(progress.job.counts)).items():
        metrics.RESULTS.labels(verdict).inc(count)
    if progress.ended_as is not None:
        db.watch.job_ended(progress.job.id)
        log.info(
            "job %s", progress.ended_as, extra={"job": progress.job.id, "counts": progress.counts}
        )


def cancel(db: Database, job_id: str) -> Job:
    """The results so far stay. A job that is over stays as it is."""
    with hold(db, locking(jobs.c.id == job_id)) as progress:
        if progress is not None:
            progress.connection.execute(delete(tasks).where(tasks.c.job == progress.job.number))
            progress.end("cancelled")
    return get(db, job_id)


def expire(db: Database) -> None:
    """End the jobs that are past their deadline. Any number of replicas may do so at once."""
    overdue = select(jobs.c.number).where(jobs.c.finished_at.is_(None), jobs.c.deadline <= now())
    with db.read() as connection:
        numbers = connection.scalars(overdue).all()
    for number in numbers:
        with hold(db, locking(jobs.c.number == number)) as progress:
            if progress is not None:
                _lose_open_cases(db, progress)


def _lose_open_cases(db: Database, progress: Progress) -> None:
    connection, job = progress.connection, progress.job
    reason = "the job's deadline passed before this case had a result"
    failure = waiting.store_failure(db)
    if causes := [failure] if failure else waiting.causes(connection, [job]).get(job.number):
        reason += f", while the job waited: {'; '.join(causes)}"
    for task in connection.execute(select(tasks).where(tasks.c.job == job.number)).all():
        progress.lose(task, reason)

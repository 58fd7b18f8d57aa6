"""Runs tasks, one at a time, on the devices that share one physical processor."""

import logging
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from opgauge.service.dispatch.periodic import Periodic
from opgauge.service.errors import Unavailable
from opgauge.service.store import blobs, queue, tasks
from opgauge.service.store.database import Database
from opgauge.wire.api import DeviceStatus
from opgauge.wire.result import Outcome
from opgauge.wire.task import Task, TaskRunner

log = logging.getLogger(__name__)

# Only for what other processes submit or release: this one's own submissions wake the thread.
POLL_SECONDS = 0.5
RECHECK_SECONDS = 5.0
# A one-shot command has a user waiting, so it does not wait for a device for ever.
ONE_SHOT_HEALTH_CHECKS = 3


@dataclass
class _Link:
    """One attempt's line to the store."""

    db: Database
    task: Task
    holder: str
    stopping: threading.Event
    reported: set[int] = field(default_factory=set)
    crashed: bool = False

    @property
    def is_complete(self) -> bool:
        return len(self.reported) == len(self.task.cases)

    def report(self, index: int, outcome: Outcome) -> bool:
        self.reported.add(index)
        try:
            current = self._store(index, outcome)
        except BaseException:
            self.reported.discard(index)
            raise
        # A crash may have wedged the device, which must not fail the cases after it.
        self.crashed = outcome.verdict in ("crash", "timeout")
        return current and not self.crashed

    def blob(self, blob_id: str) -> bytes:
        return blobs.read(self.db, blob_id)

    def _store(self, index: int, outcome: Outcome) -> bool:
        """Waits out an outage. Run again, a case that failed might pass."""
        task = self.task
        warned = False
        while True:
            try:
                return tasks.report(self.db, task.id, task.attempt, self.holder, {index: outcome})
            except Unavailable as error:
                if not warned:
                    log.warning("a result waits: %s", error)
                warned = True
                if self.stopping.wait(POLL_SECONDS):
                    raise


class Processor:
    def __init__(
        self,
        db: Database,
        runner: TaskRunner,
        devices: Callable[[], list[DeviceStatus]],
        holder: str,
        one_shot: bool,
    ) -> None:
        self.failed_checks: dict[str, int] = {}
        """The devices that are set aside, each with how often it has failed its health check."""
        self._link: _Link | None = None
        self._db = db
        self._runner = runner
        self._devices = devices
        self._holder = holder
        self._process = holder if one_shot else None
        self._recheck_at: dict[str, float] = {}
        self._unreleased: tuple[Task, bool] | None = None
        self._stopping = threading.Event()
        self._task_lock = threading.Lock()
        self._chore = Periodic("task runner", self._work, POLL_SECONDS)

    @property
    def task(self) -> Task | None:
        """The one that is running. Past its last case it is none, and nothing to interrupt."""
        link = self._link
        return None if link is None or link.is_complete else link.task

    def start(self) -> None:
        self._chore.start()

    def wake(self) -> None:
        self._chore.wake()

    def interrupt(self, task: Task | None) -> None:
        with self._task_lock:
            if task is not None and task is self.task:
                self._runner.interrupt(task.device_id)

    def stop(self) -> None:
        self._stopping.set()
        while not self._chore.stop(timeout_s=0.05):
            self.interrupt(self.task)
            # A health check may be waiting for another process to leave the processor.
            for device_id in list(self._recheck_at):
                self._runner.interrupt(device_id)

    def _work(self) -> None:
        self._release()
        while not self._stopping.is_set():
            self._check_health()
            usable = [d for d in self._devices() if d.healthy or self._is_given_up(d.id)]
            found = queue.next_task(self._db, usable, self._process)
            if found is None:
                return
            task_id, device = found
            if not device.healthy:
                tasks.give_up(self._db, task_id, "its device keeps failing the health check")
            elif task := tasks.start(self._db, task_id, device, self._holder, redelivered=False):
                self._run(task)

    def _run(self, task: Task) -> None:
        self._link = link = _Link(self._db, task, self._holder, self._stopping)
        try:
            self._runner.run(task, link)
            lost = not (link.crashed or self._stopping.is_set())
        except Unavailable:
            lost = False
        except Exception:
            log.exception("the runner failed on a task of job %s", task.job_id)
            lost = True
        with self._task_lock:
            self._link = None
        if link.crashed:
            self._recheck_at[task.device_id] = 0.0
        if not link.is_complete:
            self._unreleased = (task, lost)
            self._release()

    def _release(self) -> None:
        """Tried again in each round while the database is away."""
        if self._unreleased is not None:
            task, lost = self._unreleased
            tasks.release(self._db, task.id, task.attempt, self._holder, lost=lost)
            self._unreleased = None

    def _check_health(self) -> None:
        for device_id, due in list(self._recheck_at.items()):
            if due > time.monotonic():
                continue
            if self._runner.is_healthy(device_id):
                del self._recheck_at[device_id]
                self.failed_checks.pop(device_id, None)
            elif not self._stopping.is_set():
                if device_id not in self.failed_checks:
                    log.warning("device %s failed its health check, and is set aside", device_id)
                self._recheck_at[device_id] = time.monotonic() + RECHECK_SECONDS
                self.failed_checks[device_id] = self.failed_checks.get(device_id, 0) + 1

    def _is_given_up(self, device_id: str) -> bool:
        failures = self.failed_checks.get(device_id, 0)
        return self._process is not None and failures >= ONE_SHOT_HEALTH_CHECKS

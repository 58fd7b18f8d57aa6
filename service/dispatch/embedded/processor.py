"""Runs tasks, one at a time, on the devices that share one physical processor."""

import logging
import secrets
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import TypeVar

from opgauge.base.errors import HostFault
from opgauge.service.dispatch.periodic import Periodic
from opgauge.service.errors import Conflict, Unavailable
from opgauge.service.store import blobs, host_faults, queue, tasks
from opgauge.service.store.database import Database
from opgauge.wire.api import DeviceStatus
from opgauge.wire.health import DeviceHealth
from opgauge.wire.result import Outcome
from opgauge.wire.task import Task, TaskRunner

log = logging.getLogger(__name__)

# Only for what other processes submit or release: this one's own submissions wake the thread.
POLL_SECONDS = 0.5
# A one-shot command has a user waiting, so it does not wait for a device for ever.
ONE_SHOT_HEALTH_CHECKS = 3
# After a fault of the host: it may pass, or be the signal that is about to stop this process too.
_REST_SECONDS = 0.5

Stored = TypeVar("Stored")


def _patiently(store: Callable[[], Stored], what: str, stopping: threading.Event) -> Stored:
    """Waits out an outage. `store` must be safe to repeat: what seemed to fail may be stored."""
    warned = False
    while True:
        try:
            return store()
        except Unavailable as error:
            if not warned:
                log.warning("%s waits: %s", what, error)
            warned = True
            if stopping.wait(POLL_SECONDS):
                raise


@dataclass
class _Link:
    """One attempt's line to the store."""

    db: Database
    task: Task
    holder: str
    stopping: threading.Event
    crashed: bool = False
    _reported: int = 0
    _unstored: dict[int, Outcome] = field(default_factory=dict)
    _is_current: bool = True
    _storing: threading.Lock = field(default_factory=threading.Lock)

    @property
    def is_complete(self) -> bool:
        return self._reported == len(self.task.cases)

    def report(self, index: int, outcome: Outcome) -> bool:
        self._unstored[index] = outcome
        self._reported += 1
        # A transaction costs as much as a small case, so a pass waits for others. Nothing else
        # may be lost with this process: run again, a case that failed might pass.
        if outcome.verdict != "pass" or outcome.timing or self.is_complete:
            try:
                _patiently(self.store_results, "a result", self.stopping)
            except BaseException:
                self._reported -= 1
                self._unstored.pop(index, None)
                raise
        # A crash may have wedged the device, which must not fail the cases after it.
        self.crashed = outcome.verdict in ("crash", "timeout")
        return self._is_current and not self.crashed

    def store_results(self) -> None:
        """From any thread."""
        with self._storing:
            if found := self._unstored.copy():
                self._is_current &= self._store(found)
                for index in found:
                    self._unstored.pop(index, None)

    def waiting(self, cause: str | None) -> None:
        with suppress(Unavailable):
            self._store({}, cause)

    def blob(self, blob_id: str) -> bytes:
        return blobs.read(self.db, blob_id)

    def _store(self, found: dict[int, Outcome], blocked_by: str | None = None) -> bool:
        task = self.task
        return tasks.report(self.db, task.id, task.attempt, self.holder, found, blocked_by)


class Processor:
    def __init__(
        self,
        db: Database,
        runner: TaskRunner,
        devices: Callable[[], list[DeviceStatus]],
        peers: host_faults.Peers,
        holder: str,
        one_shot: bool,
    ) -> None:
        self._link: _Link | None = None
        self._db = db
        self._runner = runner
        self._devices = devices
        self._peers = peers
        self._holder = holder
        self._process = holder if one_shot else None
        self._stopping = threading.Event()
        self.health = DeviceHealth(runner, self._stopping.is_set)
        self._task_lock = threading.Lock()
        self._periodic = Periodic("task runner", self._work, POLL_SECONDS)

    @property
    def task(self) -> Task | None:
        """The one that is running. Past its last case it is none, and nothing to interrupt."""
        link = self._link
        return None if link is None or link.is_complete else link.task

    def start(self) -> None:
        self._periodic.start()

    def wake(self) -> None:
        self._periodic.wake()

    def store_results(self) -> None:
        if link := self._link:
            link.store_results()

    def interrupt(self, task: Task | None) -> None:
        with self._task_lock:
            if task is not None and task is self.task:
                self._runner.interrupt(task.device_id)

    def stop(self) -> None:
        self._stopping.set()
        while not self._periodic.stop(timeout_s=0.05):
            self.interrupt(self.task)
            # A health check may be waiting for another process to leave the processor.
            for device_id in list(self.health.suspects):
                self._runner.interrupt(device_id)

    def _work(self) -> None:
        while not self._stopping.is_set():
            self._check_health()
            usable = [d for d in self._devices() if d.healthy or self._is_given_up(d.id)]
            found = queue.next_task(self._db, usable, self._process, self._peers)
            if found is None:
                return
            task_id, device = found
            if not device.healthy:
                reason = f"its device on the host {device.host} keeps failing the health check"
                tasks.give_up(self._db, task_id, reason)
            elif task := self._start(task_id, device):
                self._run(task)

    def _start(self, task_id: str, device: DeviceStatus) -> Task | None:
        start = partial(tasks.start, self._db, task_id, device, self._holder, peers=self._peers)
        start = partial(start, nonce=secrets.token_hex(8), redelivered=False)
        try:
            return _patiently(start, "a task", self._stopping)
        except Conflict:
            return None  # A like device has come online since the task was picked.

    def _run(self, task: Task) -> None:
        self._link = link = _Link(self._db, task, self._holder, self._stopping)
        host_fault = None
        try:
            self._runner.run(task, link)
            lost = not (link.crashed or self._stopping.is_set())
        except HostFault as fault:
            lost = False
            if not (self._stopping.wait(_REST_SECONDS) or self._db.watch.closing):
                host_fault = str(fault)
        except Unavailable:
            lost = False
        except Exception:
            log.exception("the runner failed on a task of job %s", task.job_id)
            lost = True
        with self._task_lock:
            self._link = None
        if link.crashed:
            self.health.suspect(task.device_id)
        if not link.is_complete:
            with suppress(Unavailable):
                link.store_results()
            release = partial(tasks.release, self._db, task.id, task.attempt, self._holder)
            _patiently(partial(release, lost=lost, host_fault=host_fault), "a task", self._stopping)

    def _check_health(self) -> None:
        for device_id in list(self.health.suspects):
            if not self.health.seconds_to_check(device_id):
                self.health.check(device_id)

    def _is_given_up(self, device_id: str) -> bool:
        failures = self.health.failures.get(device_id, 0)
        return self._process is not None and failures >= ONE_SHOT_HEALTH_CHECKS

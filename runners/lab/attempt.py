"""One attempt at a task: it runs the cases, sends their results, and gives back the rest."""

import logging
import threading
import time
from dataclasses import dataclass, field
from typing import Literal

from opgauge.base import limits
from opgauge.base.errors import BadInput, HostFault, OpgaugeError, ServiceError
from opgauge.runners.lab.settings import LabSettings
from opgauge.runners.lab.uplink import GiveUp, Uplink, at_once, read, task_route
from opgauge.wire import worker as wire
from opgauge.wire.result import Outcome
from opgauge.wire.task import Task, TaskRunner

log = logging.getLogger(__name__)

_TICK_SECONDS = 0.25
_SIGNAL_SECONDS = 0.25
# How long a pass waits to be sent with others, and how soon a cancellation is noticed.
_REPORT_SECONDS = 2.0
# Past this share of the task limit no case begins, so that each one has most of the limit.
_LAST_CALL = 0.2


@dataclass(frozen=True)
class WorkerContext:
    """What the attempts on one host share."""

    runner: TaskRunner
    uplink: Uplink
    settings: LabSettings
    draining: threading.Event = field(default_factory=threading.Event)
    """No further case begins."""
    aborting: threading.Event = field(default_factory=threading.Event)
    """Nothing is waited for: neither a running case, nor a service that is away."""


class Attempt:
    """The runner's `TaskLink`. `orphaned` is set when the broker takes the task's message back."""

    def __init__(
        self, context: WorkerContext, task_id: str, number: int, orphaned: threading.Event
    ) -> None:
        self.suspects_device = False
        """The device may be wedged, and must not fail the cases that come next."""
        self.host_fault: str | None = None
        self._context = context
        self._task_id = task_id
        self._number = number
        self._orphaned = orphaned
        self._open: list[int] = []
        self._unsent: list[wire.CaseOutcome] = []
        self._blocked_by: str | None = None
        self._is_wanted = True
        self._is_overdue = False
        self._is_refused = False
        self._began_at = self._sent_at = time.monotonic()
        self._talking = threading.Lock()

    def run(self, started: bytes) -> bool:
        """`started` is the task as the service sent it. True once that is finished or given back.

        False if it was taken from this attempt. Its message must then stay with the broker, since
        whoever took it may have no other.
        """
        cause: Literal["stopping", "failed"] = "stopping"
        try:
            task = read(Task, started)
            self._open = [item.index for item in task.cases]
            self._run_watched(task)
            if self._is_overdue and len(self._open) == len(task.cases) and not self._blocked_by:
                self.report(self._open[0], self._too_slow())
        except HostFault as fault:
            # The signal that stops a worker may reach its executors too.
            if not (self._is_cut_short() or self._context.draining.wait(_SIGNAL_SECONDS)):
                log.error("task %s failed by a fault of this host: %s", self._task_id, fault)
                cause, self.host_fault = "failed", str(fault)
        except Exception as error:
            if not self._is_cut_short():
                is_expected = isinstance(error, OpgaugeError)
                log.error("task %s failed: %s", self._task_id, error, exc_info=not is_expected)
                cause, self.suspects_device = "failed", not is_expected
        give_up = self._context.aborting.is_set
        if self._unsent or self._is_refused:
            self._send(give_up)
        if self._is_wanted and (self._open or cause == "failed"):
            release = wire.Release(attempt=self._number, cause=cause, host_fault=self.host_fault)
            self._context.uplink.post(task_route(self._task_id, "release"), release, give_up)
        return self._is_wanted

    def report(self, index: int, outcome: Outcome) -> bool:
        # No lock: a pass does not wait for a report that is on its way, or the device would idle.
        self._unsent.append(wire.CaseOutcome(index=index, outcome=outcome))
        self._open.remove(index)
        self.suspects_device |= outcome.verdict in ("crash", "timeout")
        is_full = len(self._unsent) == limits.RESULTS_PER_REPORT
        # Only a pass may wait, and be lost with this process: run again, a failure might pass.
        if outcome.verdict != "pass" or is_full or not self._open:
            with self._talking:
                if self._unsent:
                    self._send(self._context.aborting.is_set)
        held_s = time.monotonic() - self._began_at
        is_late = held_s > _LAST_CALL * self._context.settings.task_limit_s
        is_ending = is_late or self.suspects_device or self._context.draining.is_set()
        return not (is_ending or self._is_cut_short())

    def waiting(self, cause: str | None) -> None:
        self._blocked_by = cause

    def blob(self, blob_id: str) -> bytes:
        with self._talking:
            route = task_route(self._task_id, f"blobs/{blob_id}")
            return self._context.uplink.get(route, self._is_cut_short)

    def _run_watched(self, task: Task) -> None:
        if task.has_custom_code and not self._context.settings.allow_custom_code:
            raise BadInput("it carries its own code, and this worker has not opted in to that")
        over = threading.Event()
        watcher = threading.Thread(target=self._watch, args=(task.device_id, over), name="watcher")
        watcher.start()
        try:
            self._context.runner.run(task, self)
        finally:
            over.set()
            watcher.join()

    def _watch(self, device_id: str, over: threading.Event) -> None:
        running_s = 0.0
        while not over.wait(_TICK_SECONDS) and self._open:
            # Time spent waiting for the service is not held against a case.
            if self._talking.acquire(blocking=False):
                try:
                    running_s += _TICK_SECONDS
                    self._keep_in_touch()
                finally:
                    self._talking.release()
            if running_s >= self._context.settings.task_limit_s:
                self._is_overdue = self.suspects_device = True
            if self._open and self._is_cut_short():
                self._context.runner.interrupt(device_id)

    def _keep_in_touch(self) -> None:
        if time.monotonic() - self._sent_at >= _REPORT_SECONDS:
            try:
                self._send(at_once)
            except ServiceError:
                return
            except BadInput as refusal:
                log.error("task %s is stopped: %s", self._task_id, refusal)
                self._is_refused = True

    def _send(self, give_up: GiveUp) -> None:
        report = wire.ResultBatch(
            attempt=self._number, results=self._unsent.copy(), blocked_by=self._blocked_by
        )
        try:
            answer = self._context.uplink.post(
                task_route(self._task_id, "results"), report, give_up
            )
        finally:
            # From the answer on, so that a busy service gets fewer and fuller reports.
            self._sent_at = time.monotonic()
        self._is_wanted &= read(wire.Receipt, answer).proceed
        del self._unsent[: len(report.results)]

    def _is_cut_short(self) -> bool:
        is_told = self._orphaned.is_set() or self._context.aborting.is_set()
        return is_told or self._is_overdue or self._is_refused or not self._is_wanted

    def _too_slow(self) -> Outcome:
        limit_s = self._context.settings.task_limit_s
        reason = f"no result within the worker's limit of {limit_s:g} s (OPGAUGE_TASK_LIMIT_S)"
        return Outcome(verdict="lost", reason=reason, seconds=limit_s)

"""What passes between the service and a worker, whichever way tasks are dispatched."""

from typing import Protocol

from pydantic import Field

from opgauge.base.models import Answer
from opgauge.ops import AnyCase
from opgauge.wire.device import Device
from opgauge.wire.job import RunOptions
from opgauge.wire.result import Outcome
from opgauge.wire.timing import Choice


class TaskCase(Answer):
    index: int
    case: AnyCase
    tunings: dict[str, Choice] = Field(default_factory=dict)
    """The stored winners for this work on this model of device, by kernel hash."""


class Task(Answer):
    """One attempt at a slice of a job on one device: the cases that still lack a result."""

    id: str
    job_id: str
    attempt: int
    device_id: str
    options: RunOptions
    cases: list[TaskCase]
    shrunk_faults: list[str] = Field(default_factory=list)
    """Faults that this job has already shrunk on this device."""


class TaskLink(Protocol):
    """A running task's line back to the service."""

    def report(self, index: int, outcome: Outcome) -> bool:
        """Store one result. False means stop: the job is over, or the attempt is stale."""

    def blob(self, blob_id: str) -> bytes: ...


class TaskRunner(Protocol):
    """A host's devices. `run` may be called from one thread for each processor."""

    def devices(self) -> list[Device]: ...

    def run(self, task: Task, link: TaskLink) -> None:
        """Report every case, unless told to stop. A kernel's fault is a verdict, never raised."""

    def is_healthy(self, device_id: str) -> bool:
        """Whether the device passes a small built-in case now."""

    def interrupt(self, device_id: str) -> None:
        """From any thread: make `run` on this device return soon, without reporting more."""

    def close(self) -> None: ...

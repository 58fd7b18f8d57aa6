"""What passes between the service and a worker, whichever way tasks are dispatched."""

from typing import Protocol

from pydantic import Field

from opgauge.base.models import Answer
from opgauge.ops import AnyCase
from opgauge.wire.device import Device
from opgauge.wire.job import RunOptions
from opgauge.wire.result import KernelRef, Outcome
from opgauge.wire.timing import Choice


class StoredWinner(Choice):
    kernel: KernelRef
    """The version that was tuned."""


class TaskCase(Answer):
    index: int
    case: AnyCase
    is_own: bool = False
    """The job names this case itself. It is no part of a suite."""
    winners: list[StoredWinner] = Field(default_factory=list)
    """For this work on this model of device, the most trusted first. A kernel takes its own
    version's, or else the first of its name that is still one of its candidates."""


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
    has_other_devices: bool = False
    """The job has work left for other devices, which may use the same references."""

    @property
    def has_custom_code(self) -> bool:
        return bool(self.options.manifests) or any(item.case.has_custom_code for item in self.cases)


class TaskLink(Protocol):
    """A running task's line back to the service."""

    def report(self, index: int, outcome: Outcome) -> bool:
        """Store one result. False means stop: the job is over, or the attempt is stale."""

    def waiting(self, cause: str | None) -> None:
        """Say what keeps the task from running, and None once it runs."""

    def blob(self, blob_id: str) -> bytes: ...


class TaskRunner(Protocol):
    """A host's devices. `run` may be called from one thread for each processor."""

    def devices(self) -> list[Device]: ...

    def run(self, task: Task, link: TaskLink) -> None:
        """Report every case, unless told to stop. A kernel's fault is a verdict, never raised.
        A host's is raised as `HostFault`, and the cases that were not reported stay open."""

    def is_healthy(self, device_id: str) -> bool:
        """Whether the device passes a small built-in case now."""

    def interrupt(self, device_id: str) -> None:
        """From any thread: make `run` on this device return soon, without reporting more."""

    def close(self) -> None: ...

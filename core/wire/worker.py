"""What a lab worker and the service say to each other, besides the task itself."""

from typing import Literal

from pydantic import Field

from opgauge import limits
from opgauge.models import Answer
from opgauge.wire.device import Device
from opgauge.wire.result import Outcome


class Presence(Answer):
    """A worker's devices. It is sent at the start, then as a sign of life, and on any change."""

    devices: list[Device] = Field(max_length=limits.DEVICES_PER_WORKER)
    custom_code: bool = False
    """The worker opted in to running code that users submit."""
    unhealthy: list[str] = Field(default_factory=list, max_length=limits.DEVICES_PER_WORKER)
    """The ids of the devices that are set aside."""
    leaving: bool = False
    """The worker is stopping, so its devices take no new jobs."""


class Orders(Answer):
    broker_url: str
    queues: dict[str, list[str]]
    """By device id, the queues whose tasks it may start. New ones appear as jobs pin tags."""
    repeat_s: float
    """When to send the presence again."""


class TaskStart(Answer):
    device_id: str = Field(max_length=200)


class Attempt(Answer):
    attempt: int


class CaseOutcome(Answer):
    index: int
    outcome: Outcome


class Report(Attempt):
    results: list[CaseOutcome] = Field(max_length=limits.RESULTS_PER_REPORT)


class Receipt(Answer):
    proceed: bool
    """False means stop: the job is over, or the attempt is stale."""


class Release(Attempt):
    """Gives back a task that has open cases. A task with none ends by itself."""

    cause: Literal["stopping", "failed"] = "stopping"
    """`failed` counts as one of the task's three lost attempts."""

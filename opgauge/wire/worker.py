"""What a lab worker and the service say to each other, besides the task itself."""

import math
from typing import Literal, Self

from pydantic import Field, model_validator

from opgauge.base import limits
from opgauge.base.errors import BadInput
from opgauge.base.models import Answer
from opgauge.wire.device import Device
from opgauge.wire.result import Outcome

PROTOCOL = 2
"""Raise it whenever a worker of the release before could misread a task, or the other way round.
Both sides pass over fields that they do not know, so the result would be a wrong verdict."""


class Versioned(Answer):
    protocol: int = 1
    """The sender's. The first release did not state it."""


def mismatch(*, worker: int, service: int) -> str | None:
    if worker == service:
        return None
    older = "this worker" if worker < service else "the service"
    return (
        f"this worker and the service are of different releases (protocols {worker} and "
        f"{service}), and would misread each other. Upgrade opgauge on {older}; open jobs wait"
    )


def _require_short(name: str, field: str) -> None:
    if len(name) > limits.NAME_CHARS:
        raise BadInput(f"is longer than the limit of {limits.NAME_CHARS} characters", field)


class Presence(Versioned):
    """A worker's devices. It is sent at the start, then as a sign of life, and on any change."""

    devices: list[Device] = Field(max_length=limits.DEVICES_PER_WORKER)
    custom_code: bool = False
    """The worker opted in to running code that users submit."""
    unhealthy: list[str] = Field(default_factory=list, max_length=limits.DEVICES_PER_WORKER)
    """The ids of the devices that are set aside."""
    leaving: bool = False
    """The worker is stopping, so its devices take no new jobs."""

    @model_validator(mode="after")
    def _can_be_stored(self) -> Self:
        for place, device in enumerate(self.devices):
            for name in ("id", "name", "driver"):
                _require_short(getattr(device, name), f"devices.{place}.{name}")
        return self


class Orders(Versioned):
    broker_url: str
    queues: dict[str, list[str]]
    """By device id, the queues whose tasks it may start. New ones appear as jobs pin tags."""
    repeat_s: float
    """When to send the presence again."""


class TaskStart(Versioned):
    device_id: str = Field(max_length=limits.NAME_CHARS)
    message: str | None = Field(default=None, max_length=limits.NAME_CHARS)
    """The broker's message. Only the one that began a running attempt can take the task over."""
    nonce: str | None = Field(default=None, max_length=limits.NAME_CHARS)
    """New for each delivery. A request that repeats it gets the same attempt again."""


class AttemptNumber(Answer):
    attempt: int


class CaseOutcome(Answer):
    index: int
    outcome: Outcome

    @model_validator(mode="after")
    def _can_be_stored(self) -> Self:
        kernel, timing = self.outcome.kernel, self.outcome.timing
        _require_short(kernel.hash if kernel else "", "outcome.kernel.hash")
        if timing and not (0 <= timing.bytes < 1 << 63 and 0 <= timing.median_us < math.inf):
            raise BadInput("bytes and median_us must be finite, and not negative", "outcome.timing")
        return self


class ResultBatch(AttemptNumber):
    results: list[CaseOutcome] = Field(max_length=limits.RESULTS_PER_REPORT)
    blocked_by: str | None = None
    """What the attempt is waiting for, such as a processor that another run holds."""


class Receipt(Answer):
    proceed: bool
    """False means stop: the job is over, or the attempt is stale."""


class Release(AttemptNumber):
    """Gives back a task that has open cases. A task with none ends by itself."""

    cause: Literal["stopping", "failed"] = "stopping"
    """`failed` counts as one of the task's three lost attempts."""
    host_fault: str | None = None
    """With `failed`: the cause, if it lay with the host. A like device then gets the next try."""
